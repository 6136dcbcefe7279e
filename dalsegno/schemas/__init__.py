"""The bodies of the public routes. The API answers with these, and the client returns them."""

# ruff: noqa: F403, F405
from ..wire.kinds import JobKind
from .basics import *
from .checkpoints import *
from .cluster import *
from .code import *
from .drafts import *
from .insights import *
from .listening import *
from .models import *
from .runs import *
from .searches import *
from .storage import *
from .teams import *

JOBS: dict[JobKind, type[Job]] = {
    "run": Run,
    "evaluation": Evaluation,
    "probe": Probe,
    "preparation": Preparation,
    "batch": Batch,
}
