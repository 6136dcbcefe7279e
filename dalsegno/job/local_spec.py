"""Where `job.params` and `job.data` come from when nothing of ours has started the script: the spec beside it."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

SPEC, PARAMS = "DALSEGNO_SPEC", "DALSEGNO_PARAMS"


def read_settings() -> dict[str, Any]:
    path = Path(os.environ.get(SPEC) or Path(sys.argv[0]).parent / "run.yaml")
    params, data = _read(path) if os.environ.get(SPEC) or path.is_file() else ({}, {})
    try:
        return {"params": params | json.loads(os.environ.get(PARAMS) or "{}"), "data": data}
    except (ValueError, TypeError):
        raise ValueError(f'{PARAMS} should be a JSON object, such as {{"lr": 0.001}}') from None


def _read(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        from ..documents import merge
        from ..spec import read_spec
        from ..spec.options import validate
        from ..spec.resolution import without_empty_sections
        from ..spec.script import Spec
    except ImportError as error:  # YAML is the one thing here that the standard library cannot do
        print(f"{path} is not read ({error}); give the params as JSON in {PARAMS}", file=sys.stderr)
        return {}, {}
    unpacked = {"code": None, "evaluation": {"code": None}}  # these are folders still, and are not needed here
    spec = validate(Spec, merge(without_empty_sections(read_spec(path)), unpacked))
    return spec.script.params, spec.paths
