"""A fork's spec: its parent's, with the changes that a run can take in mid-course."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..documents import flatten, is_under, merge
from ..errors import Problem, SpecError
from .own_code import SCRIPT
from .resolution import Resolved, resolve, without_empty_sections
from .run import RunSpec
from .schedules import cooldown_start, learning_rate
from .script import new_params

_SETTLED = (  # by the checkpoint
    *("preset", "init_from", "init_weights", "model", "data"),
    *("optimizer.kind", "optimizer.matrices", "train.lora"),
)
_REORDERING = ("seed", "data", "train.micro_batch")  # beginnings of the fields that decide what is in a slot


class Parent(NamedTuple):
    spec: RunSpec
    step: int  # of the checkpoint
    total_steps: int

    @property
    def horizon(self) -> int:
        return self.spec.optimizer.decay_steps or self.total_steps

    @property
    def stable_steps(self) -> range:
        """Those after which a cooldown can begin, since the rate is still at its peak."""
        options = self.spec.optimizer
        if options.schedule == "constant" or options.cooldown_steps == 0:
            return range(options.warmup_steps, self.total_steps + 1)
        return range(
            options.warmup_steps, cooldown_start(options, self.horizon) + 1 if options.schedule == "wsd" else 0
        )


def resolve_fork(changes: dict[str, Any], parent: Parent) -> Resolved:
    changes = without_empty_sections(changes)
    if changes.get("method", parent.spec.method) != parent.spec.method:
        raise SpecError(Problem("method", f"fork_from is a run of {parent.spec.method}; leave this out"))
    if parent.spec.method == SCRIPT:  # which alone knows what it can go on with
        before = parent.spec.model_dump(mode="json")
        spec, warnings = resolve(merge(before, {"name": fork_name(parent.spec)}, changes))
        return Resolved(spec, [*warnings, *new_params(flatten(changes), before["script"]["params"])])
    implied = {"name": fork_name(parent.spec)} | _length_and_horizon(flatten(changes), parent)
    spec, warnings = resolve(merge(as_chosen(parent.spec), implied, changes))
    if problems := list(_problems(spec, parent)):
        raise SpecError(*problems)
    return Resolved(spec, [*warnings, *_warnings(spec, parent)])


def _length_and_horizon(given: dict[str, Any], parent: Parent) -> dict[str, Any]:
    """A fork keeps its parent's horizon, unless its schedule is `wsd`, whose cooldown belongs at the run's end."""
    if given.get("train.steps") or given.get("train.epochs"):
        is_wsd = given.get("optimizer.schedule", parent.spec.optimizer.schedule) == "wsd"
        return {
            "optimizer": {"decay_steps": None if is_wsd else parent.horizon},
            "train": {"steps": None, "epochs": None},
        }
    cooldown = given.get("optimizer.cooldown_steps")
    if not (isinstance(cooldown, int | float) and cooldown > 0) or given.get("optimizer.decay_steps"):
        return {"optimizer": {"decay_steps": parent.horizon}}
    if parent.step not in (stable := parent.stable_steps):
        where = f"that is steps {stable[0]} to {stable[-1]}" if stable else "the parent's schedule has none"
        message = f"a cooldown begins in the stable part, and {where}; this checkpoint is of step {parent.step}"
        raise SpecError(Problem("optimizer.cooldown_steps", message))
    cooling = {
        "name": f"{parent.spec.name!s:.190}-cooldown",
        "optimizer": {"schedule": "wsd", "decay_steps": None},
        "train": {"steps": parent.step + cooldown, "epochs": None},
    }
    if parent.spec.train.early_stop and not any(is_under(field, "train.early_stop") for field in given):
        # The gain comes as the rate nears its floor, so the parent's patience must not end it before then.
        ranking = parent.spec.checkpoint.model_dump(include={"best_by", "best_is"})
        return merge(cooling, {"train": {"early_stop": None}, "checkpoint": ranking})
    return cooling


def fork_name(parent: RunSpec) -> str:
    return f"{parent.name!s:.190}-fork"


def rates_at_join(spec: RunSpec, parent: Parent) -> tuple[float, float | None]:
    """The parent's last learning rate, and the fork's first if its horizon is known before its data is."""
    horizon = spec.optimizer.decay_steps or spec.train.steps
    before = learning_rate(parent.spec.optimizer, max(parent.step, 1), parent.horizon)
    return before, horizon and learning_rate(spec.optimizer, parent.step + 1, horizon)


def as_chosen(spec: RunSpec) -> dict[str, Any]:
    """Without the values that only follow from others, so that they go on following when those change."""
    document = spec.model_dump(mode="json")
    for field in flatten(spec.derived()):
        section, _, key = field.partition(".")
        if key:
            without = document | {section: {name: value for name, value in document[section].items() if name != key}}
            with suppress(SpecError):
                if resolve(without).spec == spec:
                    document = without
    return document


def _changed(spec: RunSpec, parent: Parent) -> dict[str, Any]:
    """The parent's values, where the fork has others."""
    ours, theirs = (flatten(one.model_dump(mode="json")) for one in (spec, parent.spec))
    return {field: theirs.get(field) for field in ours | theirs if ours.get(field) != theirs.get(field)}


def _problems(spec: RunSpec, parent: Parent) -> Iterator[Problem]:
    def unweighted(one: RunSpec) -> list[dict[str, Any]]:
        return [source.model_dump(exclude={"weight"}) for source in one.data.train]

    free = ["data.shuffle", *spec.forkable, *(["data.train"] if unweighted(spec) == unweighted(parent.spec) else [])]
    for field, before in _changed(spec, parent).items():
        if is_under(field, *_SETTLED, *spec.unforkable) and not is_under(field, *free):
            advice = "to change it, submit a new run with this checkpoint as init_from"
            if field.startswith("model.") and field.removeprefix("model.") not in spec.adjustable:
                advice = "another model must be trained anew"
            yield Problem(field, f"a fork keeps its parent's, which is {before!r:.200}; {advice}")
    for index, ema in enumerate(spec.emas):
        if ema.name not in (known.name for known in parent.spec.emas):
            yield Problem(f"emas.{index}.name", f"the parent kept no average named '{ema.name}' to go on with")
    is_as_long = spec.train.epochs == parent.spec.train.epochs
    last = spec.train.steps or (parent.total_steps if is_as_long else None)
    if last is not None and last <= parent.step:
        yield Problem("train.steps", f"the checkpoint is at step {parent.step}, so give more than that to go on")


def _warnings(spec: RunSpec, parent: Parent) -> Iterator[Problem]:
    horizon = spec.optimizer.decay_steps
    if horizon and horizon < (spec.train.steps or 0) and learning_rate(spec.optimizer, horizon + 1, horizon) == 0:
        yield Problem(
            "optimizer.decay_steps",
            f"the learning rate is 0 after step {horizon}, where the schedule ends; raise this or optimizer.floor",
        )
    end = horizon or spec.train.steps
    if spec.optimizer.schedule == "wsd" and end and end != parent.horizon:
        if spec.optimizer.cooldown_steps != 0 and cooldown_start(spec.optimizer, end) < parent.step:
            advice = f"the rate drops at once; give at most {max(end - parent.step, 0)}"
            yield Problem(
                "optimizer.cooldown_steps", f"the cooldown would have begun before the checkpoint, so {advice}"
            )
        if spec.optimizer.final_weight_decay not in (None, spec.optimizer.weight_decay):
            yield Problem(
                "optimizer.final_weight_decay", f"it is now reached at step {end}, so the decay jumps at the fork"
            )
    for field in _changed(spec, parent):
        if field.startswith(_REORDERING) and not is_under(field, "data.augment"):
            change = "may change" if is_under(field, *spec.forkable) else "changes"
            yield Problem(
                field, f"this {change} the order of the data, so the present epoch may repeat or miss examples"
            )
