"""Tensors that a model holds under several names. The engine knows each by its first name alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from torch import Tensor, nn


def names_of_tensors(model: nn.Module) -> dict[str, list[str]]:
    """All the names of each parameter and persistent buffer, by its first."""
    found: dict[int, list[str]] = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        found[id(tensor)].append(name)
    return {names[0]: names for names in found.values()}


def distinct_tensors(model: nn.Module) -> dict[str, Tensor]:
    state = model.state_dict()
    return {name: state[name] for name in names_of_tensors(model)}


def put(model: nn.Module, names: Iterable[str], tensor: Tensor) -> None:
    for name in names:
        owner, _, key = name.rpartition(".")
        setattr(model.get_submodule(owner), key, tensor)


def shared_between_blocks(model: nn.Module, blocks: Sequence[nn.Module]) -> list[str]:
    """The parameters that two blocks hold, or a block and the rest of the model."""
    units: dict[nn.Parameter, set[nn.Module]] = defaultdict(set)
    starts_unit = set(blocks)

    def visit(module: nn.Module, unit: nn.Module) -> None:
        for parameter in module.parameters(recurse=False):
            units[parameter].add(unit)
        for child in module.children():
            visit(child, child if child in starts_unit else unit)

    visit(model, model)
    return [name for name, parameter in model.named_parameters() if len(units[parameter]) > 1]
