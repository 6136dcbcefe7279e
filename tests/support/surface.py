"""The public interface as plain values, and what in a later one would break a program written against an earlier."""

import inspect
import math

from typer.main import get_command

import dalsegno
from dalsegno import job, layers, media, methods
from dalsegno.cli import app, commands_of
from dalsegno.settings import Settings
from dalsegno.spec import METHODS, spec_class

UPPER, LOWER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems"), ("minimum", "exclusiveMinimum", "minLength")


def surface(openapi):
    """`openapi` is the application's document."""
    from dalsegno.training.methods.audio_diffusion.inference import Generator
    from dalsegno.training.methods.audio_ssl.inference import Encoder
    from dalsegno.training.methods.composer.inference import Composer
    from dalsegno.training.methods.tts.inference import Synthesizer
    from dalsegno.training.methods.world_model.inference import Simulator
    from dalsegno.training.own.adapter import Predictor

    kinds = {method: spec_class(method) for method in METHODS}
    functions = {"load": dalsegno.load} | {
        f"{owner.__name__}.{name}": function
        for owner in (
            dalsegno.Client,
            Encoder,
            Composer,
            Generator,
            Synthesizer,
            Simulator,
            dalsegno.Method,
            dalsegno.Codec,
            Predictor,
        )
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") or (owner, name) == (dalsegno.Client, "__init__")
    }
    functions |= {
        f"{module.__name__}.{name}": getattr(module, name) for module in (layers, media) for name in module.__all__
    }
    functions |= {f"dalsegno.job.{name}": vars(job)[name] for name in job.__all__ if name not in job.__annotations__}
    functions |= {f"dalsegno.layers.{name}.forward": getattr(layers, name).forward for name in layers.__all__}
    functions |= {
        f"dalsegno.methods.{name}.{hook}": getattr(getattr(methods, name), hook)
        for name in methods.__all__
        for hook in ("data", "model", "loss")
    }
    inputs = {method: kind.model_json_schema() for method, kind in kinds.items()}
    inputs["script"] = spec_class("script").model_json_schema()
    inputs["dalsegno.Method"] = dalsegno.Method.Spec.model_json_schema()
    inputs |= {
        f"{method} generate": kind.generation.model_json_schema() for method, kind in kinds.items() if kind.generation
    }
    return {
        "openapi": openapi,
        "inputs": inputs,
        "names": [
            *(f"dalsegno.{name}" for name in dalsegno.__all__),
            *(f"dalsegno.job.{name}" for name in job.__all__),
            *(f"DALSEGNO_{name.upper()}" for name in Settings.model_fields),
            *(f"{method} preset {name}" for method, kind in kinds.items() for name in kind.presets),
            *(f"{method} score {name}" for method, kind in kinds.items() for name in kind.scores),
        ],
        "calls": {f"dalsegno {words}": _flags(command) for words, command in commands_of(get_command(app))}
        | {name: _parameters(function) for name, function in functions.items()},
    }


def _flags(command):
    """Each way of giving a parameter, and whether it must be given."""
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one not in arguments]
    return {f"argument {number}": one.required for number, one in enumerate(arguments, start=1)} | {
        flag: one.required for one in options for flag in (*one.opts, *one.secondary_opts)
    }


def _parameters(function):
    return {
        one.name if one.kind is one.KEYWORD_ONLY else f"{place}: {one.name}": one.default is one.empty
        for place, one in enumerate(inspect.signature(function).parameters.values())
        if one.kind is not one.VAR_KEYWORD
    }


def breaks(old, new):
    yield from (f"{name} is gone" for name in old["names"] if name not in new["names"])
    for call, parameters in old["calls"].items():
        if call not in new["calls"]:
            yield f"{call} is gone"
            continue
        yield from (f"{call}: {name} is gone" for name in parameters if name not in new["calls"][call])
        for name, is_required in new["calls"][call].items():
            if is_required and not parameters.get(name):
                yield f"{call}: {name} is now required"
    for name, schema in old["inputs"].items():
        later = new["inputs"].get(name, {})
        yield from _Comparison(schema, later).inputs(name, schema, later)
    yield from _Comparison(old["openapi"], new["openapi"]).routes()


class _Comparison:
    def __init__(self, old, new):
        self._old, self._new = old, new

    def routes(self):
        later = dict(_operations(self._new))
        for route, old in _operations(self._old):
            if route not in later:
                yield f"{route} is gone"
                continue
            yield from self.inputs(route, _request(old), _request(later[route]))
            for status, reply in old["responses"].items():
                for media_type, content in reply.get("content", {}).items():
                    now = later[route]["responses"].get(status, {}).get("content", {}).get(media_type)
                    if now is None:
                        yield f"{route} no longer answers {status} with {media_type}"
                    else:
                        yield from self._outputs(f"{route} {status}", content.get("schema", {}), now.get("schema", {}))

    def inputs(self, where, old, new):
        """Whatever the old schema allowed, the new one must."""
        candidates = _forms(self._new, new)
        for form in _forms(self._old, old):
            yield from min((list(self._input(where, form, other)) for other in candidates), key=len)

    def _input(self, where, old, new):
        if new.get("type") not in (None, old.get("type")) and (old.get("type"), new["type"]) != ("integer", "number"):
            yield from [f"{where} no longer takes {old.get('type', 'anything')}"] * 9  # worse than any near miss
            return
        if _choices(new) is not None and not (_choices(old) or {object()}) <= _choices(new):
            yield f"{where} takes fewer values"
        for bound, sign in (*((one, 1) for one in UPPER), *((one, -1) for one in LOWER)):
            sizes = [len(one) if isinstance(one, str) else one for one in _choices(old) or ()]
            allowed = sizes or [old.get(bound, sign * math.inf)]
            if bound in new and any(sign * new[bound] < sign * one for one in allowed):
                yield f"{where} has a tighter {bound}"
        if "default" in old and new.get("default") != old["default"]:
            yield f"{where} has another default"
        yield from (
            f"{where}.{name} is now required" for name in {*new.get("required", ())} - {*old.get("required", ())}
        )
        yield from _members(where, old, new, self.inputs)

    def _outputs(self, where, old, new):
        """Whatever the new schema may send must hold all that the old one did."""
        candidates = _forms(self._old, old)
        for form in _forms(self._new, new):
            alike = [one for one in candidates if one.get("type") in (None, form.get("type"))]
            missing = (list(_members(where, one, form, self._outputs)) for one in alike)
            yield from min(missing, key=len, default=[f"{where} may now be {form.get('type', 'anything')}"])


def _members(where, old, new, compare):
    for name, schema in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from compare(f"{where}.{name}", schema, new["properties"][name])
        else:
            yield f"{where}.{name} is gone"
    for key in ("items", "additionalProperties"):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from compare(f"{where}[]", old[key], new[key])


def _forms(document, schema):
    """The alternatives of a schema, with references followed."""
    outer = {key: value for key, value in schema.items() if key == "default"}
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        return _forms(document, target | outer)
    return [form for one in schema.get("anyOf", ()) for form in _forms(document, one | outer)] or [schema]


def _choices(schema):
    return {*schema["enum"]} if "enum" in schema else {schema["const"]} if "const" in schema else None


def _operations(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path}", operation


def _request(operation):
    """Its query, headers and bodies, as the properties of one schema."""
    given = [one for one in operation.get("parameters", []) if one["in"] != "path"]
    body = operation.get("requestBody", {})
    return {
        "properties": {one["name"]: one["schema"] for one in given}
        | {media: content["schema"] for media, content in body.get("content", {}).items()},
        "required": [one["name"] for one in given if one.get("required")] + ["a body"] * body.get("required", False),
    }
