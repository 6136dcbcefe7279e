"""From what a user wrote to the spec that a run stores."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import documents
from ..documents import flatten, is_under, merge
from ..errors import Problem, SpecError, suggest
from ..storage.locations import absolute, is_absolute
from .options import PathKind, path_fields, validate
from .own_code import SCRIPT, is_digest, is_own_method
from .registry import METHODS, spec_class
from .run import RunSpec

MOST_WEIGHTS = 10**12


class Origin(NamedTuple):
    """What the model in `init_from` says of itself."""

    method: str
    model: dict[str, Any]
    emas: tuple[str, ...] = ()


class Resolved(NamedTuple):
    spec: RunSpec
    warnings: list[Problem]


def resolve(document: Any, origin: Origin | None = None) -> Resolved:
    """Fill in the preset, then the model of `init_from`, then the user's own values; check the result."""
    if not isinstance(document, dict):
        raise SpecError(Problem("", "a spec is a section of keys and values, such as 'method: audio_ssl'"))
    kind = spec_class(document.get("method"))
    document = without_empty_sections(document)
    name = document.get("preset", "tiny")
    if not isinstance(name, str) or name not in kind.presets:
        raise SpecError(Problem("preset", f"no preset {name!r:.60}; {suggest(str(name), kind.presets)}"))
    # Whether a model of other code fits is known only from its tensors.
    if origin and origin.method != document["method"] and not is_own_method(origin.method + document["method"]):
        raise SpecError(Problem("init_from", f"this is a model of {origin.method}, not of {document['method']}"))

    layers = [{"data": {}, "model": {}, "objective": {}}, kind.presets[name]]
    if origin:
        origin = origin._replace(model=_taken_by(kind, origin.model))
        layers.append({"model": origin.model})
    if flatten(document).get("train.epochs") is not None:
        layers.append({"train": {"steps": None}})
    try:
        spec = validate(kind, merge(*layers, document))
    except SpecError as error:
        raise SpecError(*(Problem(_as_written(document, field), text) for field, text in error.problems)) from None
    if problems := [*spec.problems(), *(_contradictions(spec, origin) if origin else [])]:
        raise SpecError(*problems)
    if (workload := spec.workload()) and (weights := workload.weights) > MOST_WEIGHTS:
        raise SpecError(
            Problem("model", f"it has about {weights:.2g} weights, and a model may have {MOST_WEIGHTS:.0g}")
        )
    spec = validate(kind, merge(spec.model_dump(mode="json"), spec.derived()))

    warnings = list(spec.warnings())
    if origin and "preset" in document:
        sized = flatten(kind.presets[name].get("model", {}))
        if any(sized.get(field, value) != value for field, value in flatten(origin.model).items()):
            warnings.append(Problem("preset", f"the model is that of init_from; '{name}' sets only the rest"))
    return Resolved(spec, warnings)


def _taken_by(kind: type[RunSpec], model: dict[str, Any]) -> dict[str, Any]:
    """Without the options that only another method, or another version of this one, has."""
    known = getattr(kind.model_fields["model"].annotation, "model_fields", {})
    return {key: value for key, value in model.items() if key in known}


def without_empty_sections(document: dict[str, Any]) -> dict[str, Any]:
    """A section with nothing under it, as when all its lines are commented out, says nothing."""
    return {key: value for key, value in document.items() if value is not None or key not in RunSpec.model_fields}


def restore(stored: dict[str, Any]) -> RunSpec:
    """A spec that was resolved before, from the database or a checkpoint."""
    return validate(spec_class(stored.get("method")), stored)


def read_spec(path: Path, assignments: list[str] | None = None) -> dict[str, Any]:
    """A spec file with `--set` applied. Its paths start at its folder; those of `--set` start here."""
    return amended(documents.read(path), path, assignments)


def amended(document: dict[str, Any], path: Path, assignments: list[str] | None) -> dict[str, Any]:
    """The same, as a copy of what has been read from the file."""
    is_spec = "method" in document or "fork_from" in document
    document = anchor(document, path.absolute().parent) if is_spec else copy.deepcopy(document)
    documents.assign(document, assignments or [])
    return anchor(document, Path.cwd())


def anchor(document: dict[str, Any], base: Path) -> dict[str, Any]:
    """A copy whose relative paths start at `base`. What may be a name stays one unless such a path exists."""
    document = copy.deepcopy(document)
    method = document.get("method")
    # A fork's parent may be of any method, and a user's own may stand on any.
    may_be_any = (document.get("fork_from") and method is None) or (document.get("code") and method != SCRIPT)
    kinds = map(spec_class, METHODS if may_be_any or is_own_method(method) else [method])
    for section in (document, document.get("evaluation")):
        if isinstance(section, dict) and isinstance(code := section.get("code"), str) and not is_digest(code):
            section["code"] = absolute(code, base)
    for found in (found for kind in kinds for found in path_fields(kind, document)):
        place = absolute(found.value, base)
        if found.value and (found.kind is PathKind.ALWAYS or found.value[0] in ".~" or Path(place).exists()):
            found.holder[found.key] = place
    return document


def locations(spec: RunSpec) -> dict[str, str]:
    """Every path and URI that the run reads, by field."""
    history = {"init_from"} if spec.fork_from else set()  # of which the checkpoint has all that is needed
    found = path_fields(type(spec), spec.model_dump(mode="json", exclude=history))
    return spec.own_paths() | {_source_field(spec, one.field): one.value for one in found if is_absolute(one.value)}


def _source_field(spec: RunSpec, field: str) -> str:
    """`data.train` for `data.train.0.uri` when there is one source, since that is how people write it."""
    listed = {
        "data.train": spec.data.train,
        "data.validation": spec.data.validation,
        "evaluation.data": spec.evaluation.data,
    }
    short = field.removesuffix(".0.uri")
    return short if len(listed.get(short) or []) == 1 else field


def _as_written(document: dict[str, Any], field: str) -> str:
    """The same, for a document that may be invalid."""
    short = field.removesuffix(".0.uri")
    return short if isinstance(flatten(document).get(short), str) else field


def _contradictions(spec: RunSpec, origin: Origin) -> Iterator[Problem]:
    ours = flatten(spec.model.model_dump(mode="json"))
    for field, theirs in flatten(origin.model).items():
        if not is_under(field, *spec.adjustable) and ours.get(field) != theirs:
            yield Problem(
                f"model.{field}",
                f"{ours.get(field)!r} contradicts init_from, which has {theirs!r}; leave it out to take that",
            )
    if spec.init_weights not in (weights := ["raw", *origin.emas]):
        yield Problem("init_weights", f"init_from has no such EMA; {suggest(spec.init_weights, weights)}")
