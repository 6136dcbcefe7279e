"""Brings a model into being one block at a time, so that no rank need ever hold all of it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dalsegno.errors import DataError

from ..seeds import seed_of
from .method import AnyMethod, Weights


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def build_empty(method: AnyMethod) -> Any:
    """With its parameters on the meta device, and its buffers made for real."""

    def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    torch.default_generator.manual_seed(seed_of(method.spec.seed, "buffers"))
    with register_module_parameter_registration_hook(emptied):  # type: ignore[arg-type]  # a hook may replace it
        return method.build()


def materialize(
    method: AnyMethod, weights: Weights | None, on_block: Callable[[nn.Module], object] | None = None
) -> Any:
    """The model on the method's device, from `weights` where they have a tensor and freshly drawn elsewhere.

    Each module draws on the CPU under its own name, so the result depends on neither device nor sharding.
    """
    model = build_empty(method)
    if weights is not None:
        _check_names(method, model.state_dict().keys(), weights)
    pending = {module: name for name, module in model.named_modules()}
    for unit in (*method.blocks(model), model):
        for module in unit.modules():
            if module in pending:
                _fill(method, pending.pop(module), module, weights or {})
        if on_block and unit is not model:
            on_block(unit)
    return model


def _check_names(method: AnyMethod, expected: Collection[str], weights: Weights) -> None:
    for verb, names in (
        ("lack", set(expected) - set(weights)),
        ("have the unknown", set(weights) - set(expected)),
    ):
        if names := {name for name in names if not method.is_optional(name)}:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise DataError(f"the weights {verb} tensor '{min(names)}'{more}; they are of another model")


@torch.no_grad()
def _fill(method: AnyMethod, name: str, module: nn.Module, weights: Weights) -> None:
    prefix = f"{name}." if name else ""
    parameters = dict(module.named_parameters(recurse=False))
    for key, empty in parameters.items():
        unset = torch.full(empty.shape, torch.nan, dtype=empty.dtype)
        setattr(module, key, nn.Parameter(unset, empty.requires_grad))
    if any(prefix + key not in weights for key in parameters):
        torch.default_generator.manual_seed(seed_of(method.spec.seed, "init", name))
        method.initialize(name, module)

    owned: list[tuple[str, Tensor]] = [
        *module.named_parameters(recurse=False),
        *module.named_buffers(recurse=False),
    ]
    for key, tensor in owned:
        if prefix + key in weights:
            stored = weights[prefix + key]
            if stored.shape != tensor.shape:
                raise DataError(
                    f"the tensor '{prefix}{key}' has the shape {tuple(stored.shape)} in the weights and "
                    f"{tuple(tensor.shape)} in this model; they are of another size"
                )
            tensor.copy_(stored)
        elif key in parameters and tensor.isnan().any():
            raise RuntimeError(f"{method.spec.method} does not initialise '{prefix}{key}'")
        tensor.data = tensor.data.to(method.device)
