"""The answer of a route that is called all the time."""

from fastapi import Response
from pydantic import BaseModel


def encoded(body: BaseModel, *, exclude_none: bool = False) -> Response:
    """FastAPI would go back to a thread to check the body once more, which costs as much as a query."""
    return Response(body.model_dump_json(exclude_none=exclude_none), media_type="application/json")
