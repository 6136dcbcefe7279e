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
        from ..spec import read_spec
        from ..spec.sections import name_sources
    except ImportError as error:  # YAML is the one thing here that the standard library cannot do
        print(f"{path} is not read ({error}); give the params as JSON in {PARAMS}", file=sys.stderr)
        return {}, {}
    document = read_spec(path)
    sources = name_sources((document.get("evaluation") or {}).get("data") or [])
    return (document.get("script") or {}).get("params") or {}, {one["name"]: one["uri"] for one in sources}
