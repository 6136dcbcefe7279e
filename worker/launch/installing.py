"""Makes users' code ready to run on this node: a copy of its own for each job, and its environment."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dalsegno.code.archives import store_key
from dalsegno.code.installed import InstalledCode, install
from dalsegno.errors import DataError
from dalsegno.wire.protocol import StoredCode

from .environments import Environments, site_of


class Installation(NamedTuple):
    code: InstalledCode
    packages: list[str]  # pinned


@contextmanager
def installed(
    stored: StoredCode, scratch: Path, read: Callable[[str], bytes], environments: Environments
) -> Iterator[Installation]:
    """`read` takes a key of the store."""
    try:
        content = read(store_key(stored.digest))
    except FileNotFoundError:
        raise DataError(f"code: {stored.digest} is not in this node's store; submit its folder again") from None
    if f"sha256:{hashlib.sha256(content).hexdigest()}" != stored.digest:
        raise DataError(f"code: {stored.digest} is damaged in the store; submit its folder again")
    code = install(content, stored.digest, scratch)
    with environments.held(code.folder, stored.digest, stored.packages) as environment:
        if environment.folder:
            code.python, code.site = environment.folder / "bin" / "python", site_of(environment.folder)
            code.environment = environment.digest
            code.packages = {
                name: version
                for name, is_pinned, version in (pin.partition("==") for pin in environment.packages)
                if is_pinned
            }
            code.packages |= {
                one.name.lower().replace("_", "-"): one.version for one in metadata.distributions(path=[str(code.site)])
            }
        yield Installation(code, environment.packages)
