"""Stored objects as replies, whole or in part: a browser cannot seek in audio or video without ranges."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from fastapi import Header, HTTPException
from fastapi.responses import StreamingResponse

from dalsegno.storage.store import Store

from ..errors import NotFound
from .lanes import piece_by_piece

Range = Annotated[str | None, Header(description="One range of bytes, such as `bytes=0-1023`.")]


def download(store: Store, key: str, media_type: str, wanted: str | None) -> StreamingResponse:
    headers = {"Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
    try:
        size = store.stat(key).size
        part = _part(wanted, size)
        chunks = _cut(store.stream(key, part.start), len(part)) if part else store.stream(key)
        first = next(chunks, b"")  # before the status is sent
    except FileNotFoundError:
        raise NotFound(f"{store.uri(key)} is missing from the store") from None
    headers["Content-Length"] = str(len(part) if part else size)
    if part:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    return StreamingResponse(piece_by_piece("store", chain([first], chunks)), 206 if part else 200, headers, media_type)


def attachment(name: str, media_type: str, size: int, pieces: Iterator[bytes]) -> StreamingResponse:
    """A file to save, which is made as it is sent. `name` is of the service's own making, and needs no escapes."""
    headers = {"Content-Length": str(size), "Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(piece_by_piece("store", pieces), 200, headers, media_type)


def _part(wanted: str | None, size: int) -> range | None:
    """None for the whole, which is also the answer to a form of range that is not served."""
    ends = re.fullmatch(r"bytes=([0-9]{0,18})-([0-9]{0,18})", wanted or "")
    if not (ends and any(ends.groups())):
        return None
    first, last = ends.groups()
    part = range(size)[int(first) : int(last or size) + 1] if first else range(max(size - int(last), 0), size)
    if not part:
        raise HTTPException(416, f"the file has {size} bytes", {"Content-Range": f"bytes */{size}"})
    return part


def _cut(chunks: Iterator[bytes], length: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:length]
        if (length := length - len(chunk)) <= 0:
            return
