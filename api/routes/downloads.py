"""Stored objects as replies."""

from itertools import chain

from fastapi.responses import StreamingResponse

from dalsegno.store import Store

from ..refusals import NotFound


def download(store: Store, key: str, media_type: str) -> StreamingResponse:
    chunks = store.stream(key)
    try:
        size, first = store.stat(key).size, next(chunks, b"")  # before the status is sent
    except FileNotFoundError:
        raise NotFound(f"{store.uri(key)} is missing from the store") from None
    headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chain([first], chunks), media_type=media_type, headers=headers)
