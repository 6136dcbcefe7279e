"""Why a method broke a guarantee: each of its parts is called twice, and watched for what it changes."""

from __future__ import annotations

import hashlib
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.errors import DataError
from dalsegno.wire.journal import Assignment, Workspace

from ..checkpoints.folders import INDEX
from ..data.corpus import Corpus
from ..engine.feed import Feed
from ..engine.method import AnyMethod
from ..engine.setup import open_method
from ..own.draws import users_modules
from ..parallel.building import materialize, seed_torch
from ..parallel.world import World

DEPTH, ITEMS, NAMED = 3, 1000, 5  # how far into objects and lists state is looked for, and how much of it is named
_DRAW = "draw with random, np.random or torch.rand, which are seeded for each batch"
_TELLTALES = {
    r"\b(Random|RandomState|default_rng|Generator)\(\)": "makes a generator that may have no seed",
    r"SystemRandom|urandom|\bsecrets\.|uuid[14]\(|torch\.seed\(": "draws what no seed decides",
    r"\btime\.(time|perf_counter|monotonic)|\.now\(": "reads the clock",
    r"get_rank\(|get_world_size\(|\b(LOCAL_)?RANK\b|WORLD_SIZE|getpid\(|all_gather|all_reduce": "depends on the ranks",
    r"(?<![\w.])(set|hash)\(|listdir\(|iterdir\(": "has an order or a value that may differ by process; sort it",
}


def likely_causes(assignment: Assignment, workspace: Workspace) -> list[str]:
    """One line for each. `assignment` has a checkpoint, for its assets."""
    found = observed_faults(assignment, workspace)
    found += _in_the_source(assignment.code.folder) if assignment.code else []
    return found or ["nothing was seen; look for files that change, and for libraries with generators of their own"]


def observed_faults(assignment: Assignment, workspace: Workspace) -> list[str]:
    """What is seen as the method runs. That is worth a warning even where it has not yet changed a loss."""
    world = World(torch.device("cpu"))
    method = open_method(assignment, workspace, world)
    try:
        feed = Feed(method, Corpus.read(method.assets / INDEX), world)
    except DataError as error:
        return [f"`data` gives other items each time it is called: {error}"]
    with closing(feed):
        return list(_observed(method, feed))


def _observed(method: AnyMethod, feed: Feed) -> Iterator[str]:
    model = materialize(method, None)
    if differing := _changed(_state({"": model.state_dict()}), _state({"": materialize(method, None).state_dict()})):
        yield f"`model` gives other initial values each time ({differing}), so it draws from an unseeded generator"
    before, shared = _state(_watched(method, model)), _global_generators()

    first, again = (next(feed.steps(1, 1))[0] for _ in range(2))
    if _mark(first.batch) != _mark(again.batch):
        yield f"one batch differs when it is loaded twice, so loading has an unseeded generator or keeps state; {_DRAW}"
    if touched := _changed(shared, _global_generators()):
        yield f"loading seeds or draws from the global generator of {touched} and so races with the step; {_DRAW}"

    def loss() -> str:
        saved = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        seed_torch(first.seed, method.device)
        mark = _mark(method.sums(model, first.batch))
        model.load_state_dict(saved)
        return mark

    for is_training in (True, False):
        model.train(is_training)
        if loss() != loss():
            mode = "training" if is_training else "evaluation"
            yield f"in {mode}, one batch gives two losses, so `loss` has an unseeded generator or keeps state; {_DRAW}"
            break
    if changed := _changed(before, _state(_watched(method, model))):
        yield (
            f"state outside the model's tensors changes as it runs: {changed}. No checkpoint holds it, and each rank "
            "has its own; keep it in a buffer, with register_buffer"
        )


def _watched(method: Any, model: nn.Module) -> dict[str, Any]:
    ours = {"spec", "files", "prepared"}
    watched = {"self": {key: value for key, value in vars(getattr(method, "user", method)).items() if key not in ours}}
    for items in getattr(method, "opened", {}).values():
        watched["data"] = items.data
    for name, module in model.named_modules(prefix="model"):
        own = {
            key: value for key, value in vars(module).items() if key != "training" and key not in vars(nn.Identity())
        }
        watched[name] = own | {key: module._buffers[key] for key in module._non_persistent_buffers_set}
    for code in users_modules():
        watched[code.__name__] = {key: value for key, value in vars(code).items() if not key.startswith("__")}
    return watched


def _state(named: Mapping[str, Any]) -> dict[str, str]:
    """A mark for each attribute of each."""
    state: dict[str, str] = {}
    for owner, value in named.items():
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {"items": value})
        state |= {f"{owner}.{key}".lstrip("."): _mark(part) for key, part in parts.items()}
    return state


def _mark(value: Any, depth: int = DEPTH) -> str:
    """Equal for equal contents, as far as they can be seen."""
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor):
        value = value.detach().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState) or type(value) is random.Random:
        return _mark(value.get_state()) if isinstance(value, np.random.RandomState) else str(hash(value.getstate()))
    if isinstance(value, int | float | str | bytes | np.generic | None):
        return repr(value)
    if _is_users(type(value).__module__) and hasattr(value, "__dict__"):
        value = vars(value)
    if depth and isinstance(value, Mapping | list | tuple | set):
        items = list(value.values() if isinstance(value, Mapping) else value)
        return str([len(items), *(_mark(item, depth - 1) for item in items[:ITEMS])])
    return type(value).__name__


@cache
def _is_users(name: str) -> bool:
    return name in {module.__name__ for module in users_modules()}


def _global_generators() -> dict[str, str]:
    states = {"random": hash(random.getstate()), "NumPy": np.random.get_state(), "torch": torch.get_rng_state()}
    return {name: _mark(state) for name, state in states.items()}


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    return ", ".join([name for name in after if before.get(name) != after[name]][:NAMED])


def _in_the_source(folder: Path) -> Iterator[str]:
    for file in sorted({Path(str(module.__file__)) for module in users_modules()}):
        is_source = file.suffix == ".py" and file.is_relative_to(folder)
        for number, line in enumerate(file.read_text(errors="replace").splitlines() if is_source else (), start=1):
            code = line.partition("#")[0].strip()
            for pattern, what in _TELLTALES.items():
                if re.search(pattern, code) and not re.search(r"sorted\((set\(|.*dir\()", code):
                    yield f"{file.relative_to(folder)}, line {number} {what}: {code:.100}"
