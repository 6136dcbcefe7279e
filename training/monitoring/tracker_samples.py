"""A sample in the form that each tracker shows. Neither plays MIDI, so that is left out."""

from __future__ import annotations

import html
import io
import textwrap
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
from PIL import Image

from dalsegno.wire.journal import SampleFile

GIF_FRAMES, GIF_SIDE = 300, 640  # the most of each


def to_tensorboard(writer: Any, step: int, sample: SampleFile, content: bytes) -> None:
    from tensorboard.compat.proto.summary_pb2 import Summary

    tag, (kind, form) = f"samples/{sample.name}", sample.media_type.split("/")
    if form == "midi":
        return
    if kind == "text":
        writer.add_text(tag, _verbatim(content.decode(errors="replace")), step)
    else:
        if kind == "audio":
            value = Summary.Value(tag=tag, audio=Summary.Audio(encoded_audio_string=content, content_type="audio/wav"))
        else:
            picture = _as_gif(content, form) if kind == "video" else content
            width, height = Image.open(io.BytesIO(picture)).size
            value = Summary.Value(
                tag=tag, image=Summary.Image(encoded_image_string=picture, height=height, width=width)
            )
        writer.file_writer.add_summary(Summary(value=[value]), step)
    if sample.caption:
        writer.add_text(f"{tag}/caption", _verbatim(sample.caption), step)


def to_wandb(run: Any, step: int, sample: SampleFile, content: bytes) -> None:
    import wandb

    kind, form = sample.media_type.split("/")
    if form == "midi":
        return
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"sample.{form}")).write_bytes(content)
        media: Any
        if kind == "text":
            paragraphs = filter(None, [sample.caption, content.decode(errors="replace")])
            media = wandb.Html("".join(f"<pre>{html.escape(one)}</pre>" for one in paragraphs))
        elif kind == "video":
            media = wandb.Video(str(path), caption=sample.caption, format="mp4" if form == "mp4" else "webm")
        else:
            media = (wandb.Audio if kind == "audio" else wandb.Image)(str(path), caption=sample.caption)
        run.log({f"samples/{sample.name}": media}, step=step)


def _verbatim(text: str) -> str:
    """TensorBoard reads text as Markdown."""
    return textwrap.indent(text, "    ")


def _as_gif(video: bytes, container: str) -> bytes:
    """The only moving picture that TensorBoard shows."""
    frames = []
    with av.open(io.BytesIO(video), "r", format=container) as opened:
        rate = opened.streams.video[0].guessed_rate or 10
        for frame in islice(opened.decode(video=0), GIF_FRAMES):
            frames.append(frame.to_image())
            frames[-1].thumbnail((GIF_SIDE, GIF_SIDE))
    frames[0].save(
        gif := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], duration=float(1000 / rate), loop=0
    )
    return gif.getvalue()
