import os
import sys
from functools import cache
from itertools import count

import pytest

from dalsegno.code.installed import install_folder
from dalsegno.documents import merge
from dalsegno.spec import registry
from support.own_code import LINE, Own


@pytest.fixture
def own(tmp_path, monkeypatch):
    """`own(source, *layers)` is a folder of code with a spec. This process runs the one that was last asked for."""
    monkeypatch.setattr(registry, "_trusted", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "data").mkdir()
    for number in range(66):
        (tmp_path / "data" / f"{number}.txt").write_text(str(number / 66))
    numbers = count()

    def forget():
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(f"{tmp_path}{os.sep}"):
                del sys.modules[name]

    def make(source=LINE, *layers, **modules):
        (folder := tmp_path / f"code-{next(numbers)}" / "source").mkdir(parents=True)
        for name, text in {"mine": source, **modules}.items():
            (folder / f"{name}.py").write_text(text)
        code, _ = install_folder(folder, [], folder.parent)
        forget()
        registry.trust(code.paths)
        spec = {"method": "mine:Line", "code": code.digest, "data": {"train": str(tmp_path / "data")}}
        brief = {"train": {"steps": 6, "micro_batches": 2, "micro_batch_size": 3}, "checkpoint": {"every_steps": 3}}
        return Own(code, merge(spec, brief, *layers), folder.parent)

    yield make
    forget()


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """`encoder(kind)` gives the folder of a tiny one."""
    from support.encoders import save_encoder

    under = tmp_path_factory.mktemp("encoders")
    return cache(lambda kind: save_encoder(kind, under))
