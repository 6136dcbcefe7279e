"""Serves the dashboard's pages and files, and keeps its sign-in cookie."""

from __future__ import annotations

import gzip
import re
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from pydantic_core import to_json

import dalsegno
from dalsegno import documents
from dalsegno.schemas import Caller

from ..access import auth
from ..errors import Forbidden, Unauthorized
from ..routes.inputs import COOKIE, MEMBER, TheService, may_run_code, raw_body
from ..routes.lanes import LaneRoute, serve
from ..runs.submissions import refuse_if_large

if TYPE_CHECKING:
    from jinja2 import Environment

router = APIRouter(include_in_schema=False, route_class=LaneRoute)
FOLDER = Path(__file__).parent
SIGN_IN_FILES = ("sign-in.js", "styles/base.css", "segno.svg")
COOKIE_SECONDS = 30 * 24 * 3600

# plotly adds an empty <style> element, whose hash this is, and fills it through the CSS object model.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; media-src 'self'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_files = StaticFiles(directory=FOLDER / "static")


class SignIn(BaseModel):
    signed_in: bool = False
    viewer: Caller | None = None
    refusal: str | None = None  # why the cookie's token no longer serves


async def _sign_in(request: Request, service: TheService) -> SignIn:
    if not (token := request.cookies.get(COOKIE)):
        return SignIn()
    try:
        holder = await serve("tokens", partial(service.callers.look_up, token))
        viewer = auth.permit(holder, "viewer")
    except (Unauthorized, Forbidden) as error:
        return SignIn(refusal=str(error))
    viewer.run_code = may_run_code(holder, service)
    return SignIn(signed_in=True, viewer=viewer)


async def _viewer(sign_in: Annotated[SignIn, Depends(_sign_in)]) -> Caller | None:
    return sign_in.viewer


Viewer = Annotated[Caller | None, Depends(_viewer)]


def _from_our_page(request: Request) -> None:
    """Another site's form cannot set a header, so it can sign nobody in or out."""
    if request.headers.get("X-Requested-With") != "dalsegno":
        raise Forbidden("send the header 'X-Requested-With: dalsegno'")


def inside(target: str) -> str:
    """`target` if it is a page of the dashboard, and else its first page."""
    return target if re.fullmatch(r"/ui(/[\w\-]+)*(\?[!-~]*)?", target, re.ASCII) else "/ui"


def _prefix(request: Request) -> str:
    return request.scope.get("root_path", "")


@cache
def _templates() -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    return Environment(loader=FileSystemLoader(FOLDER / "templates"), autoescape=True, undefined=StrictUndefined)


def _page(request: Request, template: str, **values: object) -> Response:
    theme = request.cookies.get("dalsegno_theme", "auto")
    shared = {"theme": theme, "version": dalsegno.__version__, "prefix": _prefix(request)}
    page = _templates().get_template(template).render(values | shared)
    return HTMLResponse(page, headers=HEADERS | {"Cache-Control": "no-store"})


@cache
def _plotly_file() -> Path:
    """Found without importing plotly, of which nothing else is needed."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


@cache
def _plotly_sheets() -> list[str]:
    """plotly adds an inline style sheet for maps, which the policy forbids, unless an element already has its id."""
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', _plotly_file().read_text("utf-8"))


@cache
def _plotly_compressed() -> bytes:
    return gzip.compress(_plotly_file().read_bytes(), 6)


@router.get("/")
def root() -> Response:
    return RedirectResponse("/ui")


@router.get("/ui/sign-in")
def sign_in_page(request: Request, target: Annotated[str, Query(alias="next")] = "/ui") -> Response:
    return _page(request, "sign-in.html", target=inside(target))


@router.get("/ui/session")
def get_session(sign_in: Annotated[SignIn, Depends(_sign_in)]) -> SignIn:
    """A link from another site arrives without the strict cookie, so the sign-in page asks again from here."""
    return sign_in


@router.post("/ui/session", status_code=204, dependencies=[Depends(_from_our_page)])
def sign_in(
    request: Request, response: Response, service: TheService, token: Annotated[str, Body(embed=True, max_length=1000)]
) -> None:
    with service.database.reading() as session:
        auth.authorize(session, token, "viewer")
    is_secure = request.url.scheme == "https" or request.headers.get("Origin", "").startswith("https:")
    path = _prefix(request) or "/"  # so that the host's other applications are not sent the token
    response.set_cookie(COOKIE, token, COOKIE_SECONDS, path=path, secure=is_secure, httponly=True, samesite="strict")


@router.delete("/ui/session", status_code=204, dependencies=[Depends(_from_our_page)])
def sign_out(request: Request, response: Response) -> None:
    response.delete_cookie(COOKIE, _prefix(request) or "/", httponly=True, samesite="strict")


@router.post("/ui/yaml", dependencies=[MEMBER])
def read_yaml(body: Annotated[bytes, Depends(raw_body)]) -> Response:
    """As JSON, so that the form can take over what was written as YAML, valid or not."""
    refuse_if_large(len(body), "")
    document = documents.parse(documents.decode(body, "the spec"), "the spec")
    return Response(to_json(document, inf_nan_mode="strings"), media_type="application/json")


@router.get("/ui/static/{path:path}")
async def get_file(request: Request, viewer: Viewer, path: str) -> Response:
    if not viewer and path not in SIGN_IN_FILES:
        raise Unauthorized("sign in first")
    response = await _files.get_response(path, request.scope)
    response.headers.update(HEADERS)
    return response


@router.get("/ui/plotly.js")
def get_plotly(request: Request, viewer: Viewer) -> Response:
    """Pages add the file's size to this URL, so an upgrade gets past the cache."""
    if not viewer:
        raise Unauthorized("sign in first")
    headers = HEADERS | {"Cache-Control": "private, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return Response(
            _plotly_compressed(), headers=headers | {"Content-Encoding": "gzip"}, media_type="text/javascript"
        )
    return Response(_plotly_file().read_bytes(), headers=headers, media_type="text/javascript")


@router.get("/ui")
@router.get("/ui/{_:path}")
def dashboard(request: Request, viewer: Viewer) -> Response:
    """One shell for every view; `main.js` reads the URL."""
    if not viewer:
        here = request.url.path.removeprefix(_prefix(request)) + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/ui/sign-in?{urlencode({'next': inside(here)})}")
    return _page(request, "shell.html", viewer=viewer, plotly=_plotly_file().stat().st_size, unwanted=_plotly_sheets())
