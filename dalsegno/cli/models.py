"""Commands that take a model out and use it: `export`, `embed` and `generate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import track

import dalsegno

from ..errors import DalSegnoError
from ..extras import require
from .arguments import Ref
from .calls import connect
from .display import console, errors, table

commands = typer.Typer()
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A checkpoint reference, or a model's folder or s3:// URI.")
]
Weights = Annotated[str, typer.Option(help="raw, or the name of an EMA.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


@commands.command(rich_help_panel="Models")
def export(
    ref: Ref,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    weights: Weights = "raw",
) -> None:
    """Write a checkpoint's model to a folder, in its makers' format if it has one, with a model card."""
    require("worker")
    from ..fetching import model_folder

    scores = None
    if "/" not in ref and not Path(ref).exists():
        checkpoint = connect().checkpoint(ref)
        ref, evaluations = checkpoint.id, connect().evaluations(checkpoint.run_id)
        scores = next(
            (e.scores for e in evaluations if (e.checkpoint_id, e.weights) == (ref, weights) and e.scores), None
        )
    source = model_folder(ref)
    from dalsegno.training.inference import export as export_model

    export_model(source, folder, weights, scores)
    console.print(f"Exported {ref} to {folder}")


@commands.command(rich_help_panel="Models")
def embed(
    model: Model,
    audio: Annotated[list[Path], typer.Argument(help="Audio files, or folders of them.")],
    out: Annotated[Path, typer.Option(help="An .npz with `files` and `vectors`, or an .npy of the vectors.")] = Path(
        "embeddings.npz"
    ),
    frames: Annotated[
        bool, typer.Option(help="Add each file's frame vectors to the .npz, as frames_0 and so on.")
    ] = False,
    weights: Weights = "raw",
    device: Device = "auto",
) -> None:
    """Embed audio with an audio_ssl model: one vector a file."""
    require("worker")
    import numpy as np

    from dalsegno.training.media.audio import find_audio

    if out.suffix not in ((".npz",) if frames else (".npz", ".npy")):
        raise DalSegnoError(f"--out: '{out}' should end in .npz{'' if frames else ' or .npy'}")
    files = [file for path in audio for file in find_audio(path)]
    encoder = dalsegno.load(model, weights=weights, device=device)
    if not hasattr(encoder, "embed"):
        raise DalSegnoError(f"'{model}' is not an encoder; embed takes an audio_ssl model")
    vectors = []
    arrays: dict[str, Any] = {}
    for number, file in enumerate(track(files, "Embedding", console=errors, transient=True)):
        embedding = encoder.embed(file)
        vectors.append(embedding.clip)
        if frames:
            arrays[f"frames_{number}"] = embedding.frames
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix == ".npy":
        np.save(out, np.stack(vectors))
    else:
        np.savez(out, files=[str(file) for file in files], vectors=np.stack(vectors), **arrays)
    console.print(f"Wrote {len(vectors)} vectors of width {len(vectors[0])} to {out}")


@commands.command(rich_help_panel="Models", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def generate(
    context: typer.Context,
    model: Model,
    out: Annotated[
        Path | None, typer.Option(help="The file to write. Without it, the model's own options are listed.")
    ] = None,
    weights: Weights = "raw",
    device: Device = "auto",
) -> None:
    """Generate with a model. Its other options, such as --prompt, depend on its method."""
    require("worker")
    from ..fetching import model_folder
    from ..model_folders import read_origin
    from ..spec import spec_class
    from .flags import flag, parse_flags

    folder = model_folder(model)
    method = read_origin(str(folder)).method
    section = spec_class(method).generation
    if section is None:
        raise DalSegnoError(f"{method} models do not generate")
    if out is None:
        fields = section.model_fields.items()
        rows = (
            (flag(name), "required" if field.is_required() else field.default, field.description)
            for name, field in fields
        )
        table(("option", "default", "meaning"), rows)
        raise DalSegnoError("--out: say which file to write")
    options = parse_flags(section, context.args)
    out.parent.mkdir(parents=True, exist_ok=True)
    dalsegno.load(folder, weights=weights, device=device).write(options, out)
    console.print(f"Wrote {out}")
