"""What every section of a spec is built from, and how its errors are worded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from ..errors import Problem, SpecError, suggest
from ..storage.locations import is_absolute, is_remote, normalise


class Options(BaseModel):
    """A section. Declare each option once, with a docstring: schema, reference and help come from it."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _whole_numbers(cls, section: Any) -> Any:
        """`steps: 5e4` is a whole number, though YAML reads it as a float."""
        if not isinstance(section, dict):
            return section
        return {
            key: int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
            for key, value in section.items()
        }


class PathKind(Enum):
    ALWAYS = "a path or an s3:// URI"
    MAYBE = "a name, or else a path or an s3:// URI"


def _location(value: str) -> str:
    if "\0" in value or ("://" in value and not is_remote(value)):
        raise ValueError(f"{value!r} is neither a local path nor an s3://, hf:// or upload:// URI")
    if not is_absolute(value):
        raise ValueError(f"'{value}' is relative; give an absolute path (`dalsegno submit` does so for you)")
    return normalise(value)


def _name_or_location(value: str) -> str:
    return _location(value) if is_absolute(value) or value.startswith(".") or "/../" in value else value


_SPELLINGS: dict[str, str] = {}


def spelled(pattern: str, meaning: str) -> Any:
    """Holds a field to a regular expression. An error gives `meaning` in its place."""
    _SPELLINGS[pattern] = meaning
    return Field(pattern=pattern)


Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Natural = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Reference = Annotated[str, spelled(r"^[\w@:.\-]{1,200}$", "a checkpoint: its id, RUN:latest, RUN:STEP or @alias")]
Word = Annotated[str, spelled(r"^\w[\w.\-]*$", "one word, of letters, digits, '_', '.' and '-'"), Field(max_length=100)]
Patterns = Annotated[list[Label], Field(min_length=1, max_length=100)]  # parts of the names of a model's weights

# Fields of these two types are resolved against the spec's file, held to the data roots and checked by a worker.
Location = Annotated[str, Field(max_length=4096), AfterValidator(_location), PathKind.ALWAYS]
NameOrLocation = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_name_or_location), PathKind.MAYBE]

Section = TypeVar("Section", bound=BaseModel)


def validate(section: type[Section], document: Any) -> Section:
    try:
        return section.model_validate(document)
    except ValidationError as error:
        raise SpecError(*(explain(item, section) for item in error.errors())) from None


def from_text(section: type[Section], values: dict[str, Any], where: Callable[[str], str]) -> Section:
    """For flags and cells, in which numbers come as text. `where` says how the user gave a field."""
    try:
        return section.model_validate(values, strict=False)
    except ValidationError as error:
        problems = (explain(item, section) for item in error.errors())
        raise SpecError(*(Problem(field and where(field), message) for field, message in problems)) from None


def explain(error: ErrorDetails, root: type[BaseModel] | None = None) -> Problem:
    path = [str(part) for part in error["loc"]]
    match error["type"]:
        case "extra_forbidden":
            section = root and _section_at(root, path[:-1])
            message = f"unknown key; {suggest(path[-1], section.model_fields)}" if section else "unknown key"
        case "missing":
            message = "this is required"
        case "value_error":
            message = error["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type" | "model_attributes_type":
            message = f"should be a section of keys and values, not {error['input']!r:.60}"
        case "string_type" if isinstance(error["input"], int | float):
            message = f"should be text; put {error['input']} in quotes"
        case "string_pattern_mismatch" if meaning := _SPELLINGS.get(error["ctx"]["pattern"]):
            message = f"should be {meaning}, not {error['input']!r:.60}"
        case _:
            message = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
    return Problem(".".join(path), message)


class PathField(NamedTuple):
    field: str
    kind: PathKind
    holder: Any  # the section or list that holds the value
    key: str | int

    @property
    def value(self) -> str:
        return self.holder[self.key]


def path_fields(section: type[BaseModel], document: Any, prefix: str = "") -> Iterator[PathField]:
    """The fields of `document` that may hold a path. The document need not be valid."""
    if isinstance(document, dict):
        for key, field in section.model_fields.items():
            if key in document:
                yield from _paths_in(field.rebuild_annotation(), document, key, prefix + key)


def _paths_in(annotation: Any, holder: Any, key: str | int, name: str) -> Iterator[PathField]:
    value, parts = holder[key], list(_parts(annotation))
    if isinstance(value, list):
        for index in range(len(value)):
            yield from _paths_in(annotation, value, index, f"{name}.{index}")
    elif isinstance(value, str):
        if kind := next((part for part in parts if isinstance(part, PathKind)), None):
            yield PathField(name, kind, holder, key)
    elif section := _section_in(annotation):
        yield from path_fields(section, value, f"{name}.")


def _parts(annotation: Any) -> Iterator[Any]:
    """The types and markers inside an annotation, through unions and lists."""
    if get_origin(annotation) in (Annotated, Union, UnionType, list):
        for argument in get_args(annotation):
            yield from _parts(argument)
    else:
        yield annotation


def _section_in(annotation: Any) -> type[BaseModel] | None:
    return next((part for part in _parts(annotation) if isinstance(part, type) and issubclass(part, BaseModel)), None)


def _section_at(root: type[BaseModel], path: list[str]) -> type[BaseModel] | None:
    section: type[BaseModel] | None = root
    for key in path:
        if section and key in section.model_fields:
            section = _section_in(section.model_fields[key].annotation)
    return section
