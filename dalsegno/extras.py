"""Tells the user which extra to install, in place of an ImportError from deep inside."""

from importlib.util import find_spec
from typing import Literal

from .errors import DalSegnoError

Extra = Literal["api", "worker"]
_TELLTALES: dict[Extra, tuple[str, ...]] = {
    "api": ("fastapi", "alembic", "celery"),
    "worker": ("torch", "soundfile", "celery"),
}


def require(*extras: Extra) -> None:
    missing = [extra for extra in extras if not all(map(find_spec, _TELLTALES[extra]))]
    if missing:
        names = ",".join(missing)
        raise DalSegnoError(f"this needs dalsegno[{names}]; in the source folder: pip install '.[{names}]'")
