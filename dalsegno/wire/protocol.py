"""What workers and the API say to each other. It is internal: both sides run the same version."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from ..schemas import CheckpointFile, FieldMessage
from ..spec.encoders import Encoder
from .describing import Question, Resolution
from .journal import Failed, Profiled, ProfileRequest, Record, Rendered, Rungs, as_record
from .kinds import JobKind

LAUNCH_TASK, CHECK_TASK, PING_TASK = "dalsegno.launch", "dalsegno.check", "dalsegno.ping"
BUILD_TASK = "dalsegno.build"
STORE_MARKER = "probes/marker"  # written by the API, so that a node can tell that it has the same store
NODE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.\-]{0,99}$"

# stop: save, publish and exit. abort: kill the ranks, then publish what they left. drop: kill and publish nothing.
Order = Literal["stop", "abort", "drop"]


class Sender(BaseModel):
    node: Annotated[str, Field(pattern=NODE_NAME)]
    boot: Annotated[str, Field(pattern=r"^\w{1,64}$")]  # new each time that the worker starts


class Registration(Sender):
    version: str
    address: str
    slots: Annotated[int, Field(ge=0, le=4096)]
    gpus: Annotated[int, Field(ge=0, le=4096)]
    gpu_model: str | None = None
    gpu_models: list[str] | None = None  # of each
    gpu_gb: float = 0  # of the smallest; 0 is unknown
    memory_gb: float = 0
    home: str | None = None  # the same for two workers only if they cannot both be alive
    trainer: str | None = None  # `code.trainers.digest`
    notice: str | None = None  # what is wrong with its devices


class RegistrationReply(BaseModel):
    lease_seconds: float
    store_url: str
    data_roots: list[str] | None
    has_embedded_broker: bool = True


class Heartbeat(Sender):
    supervising: list[str] = []  # only these leases are renewed
    gone: list[str] = []  # attempts that it was told to drop, and of which no process is left
    state: Literal["ready", "leaving", "offline"] = "ready"
    idle: dict[str, float] = {}  # for attempts on several nodes, the seconds since a rank here made progress


class Orders(BaseModel):
    orders: dict[str, Order]
    profiles: dict[str, ProfileRequest] = {}  # by attempt, as the orders are
    peers_idle: dict[str, float] = {}  # the least `idle` of an attempt's other nodes
    leave: str | None = None  # why the worker must save its jobs and exit


class Claim(Sender):
    port: Annotated[int, Field(ge=1, le=65535)]  # a free one, where the ranks meet if this is the first node


class StoredFile(CheckpointFile):
    key: str


class StoredCheckpoint(BaseModel):
    id: str
    files: list[StoredFile]
    origin: str | None = None  # where a registered model's keys start, in place of the store


class StoredCode(BaseModel):
    digest: str
    packages: list[str] | None  # None: they are still to be resolved


class StoredBaseline(BaseModel):
    code: StoredCode | None = None
    checkpoint: StoredCheckpoint
    spec: dict[str, Any]
    earlier_results: list[str]  # folders of the store


class StoredAncestor(BaseModel):
    who: str
    sources: list[str] = []
    holder: StoredCheckpoint | None = None  # with no file but its index, if it has one
    folder: str | None = None  # for one that `init_from` gave by its location


class Launch(BaseModel):
    kind: JobKind
    run_id: str
    spec: dict[str, Any]
    device: Literal["cpu", "cuda"]
    devices: list[int]
    nodes: int
    node_rank: int
    master_address: str
    master_port: int | None  # None until the first node has claimed
    stall_seconds: float
    start_seconds: float
    prefix: str  # in the store, for all that this attempt uploads
    checkpoint: StoredCheckpoint | None
    init: StoredCheckpoint | str | None  # or a location
    baseline: StoredBaseline | None = None
    ancestors: list[StoredAncestor] = []  # of an evaluation's two models
    code: StoredCode | None = None
    evaluation_code: StoredCode | None = None
    secrets: dict[str, str] = Field({}, repr=False)
    obstacle: str | None = None  # why it cannot start
    step: int | None = None  # that the job is at; a listing is of this one
    fingerprint: str | None = None  # of that run's data
    rungs: Rungs | None = None


class StreamSlice(BaseModel):
    """Consecutive records of one file."""

    stream: Annotated[str, Field(pattern=r"^[\w.\-]{1,64}$")]
    rank: int | None
    first: int  # the first record's number
    records: list[Record]

    @field_validator("records", mode="wrap")
    @classmethod
    def _spare_the_valid(cls, records: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(records)
        except ValidationError:
            if not isinstance(records, list):
                raise
            return [as_record(record) for record in records]


class Shipment(Sender):
    chunks: list[StreamSlice]


class Receipt(BaseModel):
    """What the database holds. After a restore from a backup that is less than what was shipped."""

    received: dict[str, int]  # records, by stream
    uncommitted: list[int] = []  # the steps of announced checkpoints; told only for a shipment with no chunks


class Missing(Sender):
    """A file of a checkpoint that this node does not find in the store."""

    checkpoint_id: str
    file: str  # its path in the checkpoint


class MissingReply(BaseModel):
    """How the API sees a missing file. It is `lost` only if the store that lacks it is plainly the right one."""

    file: Literal["present", "lost", "unknown"]
    unlisted: str | None = None  # the newest checkpoint of that run that is in the store and not in the database


class CheckpointPart(Sender):
    """One rank's files of a checkpoint, all uploaded."""

    step: int
    rank: int
    files: list[StoredFile]


class PartRecord(BaseModel):
    """Lies beside a rank's files once they are all uploaded, so that the store alone shows a checkpoint to be whole.

    Unlike the rest of this module it is a stored format.
    """

    step: int
    ranks: int
    files: list[StoredFile]
    time: float
    provenance: dict[str, Any] | None = None
    blocks: dict[str, list[str]] = {}  # by path, the hashes that let a node check a part of a file


class UploadedFiles(Sender):
    """One rank's samples, or its part of a profile, all uploaded."""

    rank: int
    record: Annotated[Rendered | Profiled, Field(discriminator="kind")]
    sizes: dict[str, int]


class Outcome(BaseModel):
    """How an attempt ended on one node."""

    # stopped: of its own will or on request. aborted: because of another node. damaged: its checkpoint was.
    kind: Literal["complete", "stopped", "aborted", "failed", "damaged"]
    failure: Failed | None = None


class FinalReport(Sender):
    """No process of the attempt is left on this node, and all that it wrote has been sent."""

    outcome: Outcome


class CodeCheck(BaseModel):
    """For a job with users' code, which only a worker may import."""

    code: StoredCode | None
    evaluation_code: StoredCode | None
    question: Question
    priority: int


class CheckRequest(BaseModel):
    locations: dict[str, str]  # by field
    own: CodeCheck | None = None
    encoders: list[Encoder] = []


class CheckResult(Sender):
    problems: list[FieldMessage]
    origin: tuple[str, dict[str, Any], tuple[str, ...]] | None = None  # of the folder in `init_from`
    resolution: Resolution | None = None
    traceback: str | None = None
    packages: dict[str, list[str]] = {}  # by the digest of each code whose environment this node now has


class BuildResult(Sender):
    error: str | None


def checkpoint_key(prefix: str, step: int) -> str:
    return f"{prefix}/step-{step:08d}"


def part_record_key(checkpoint: str, rank: int) -> str:
    return f"{checkpoint}/.parts/{rank}.json"


def samples_key(run_id: str, step: int) -> str:
    """The same for every attempt, since one that repeats a step renders the same."""
    return f"runs/{run_id}/samples/step-{step:08d}"


def profile_key(run_id: str, profile_id: str) -> str:
    return f"runs/{run_id}/profiles/{profile_id}"
