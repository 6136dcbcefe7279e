"""The Python client. Its methods mirror the routes, and raise `ApiError` when the service refuses."""

from __future__ import annotations

import hashlib
import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload
from urllib.parse import quote

from .. import schemas
from ..errors import ApiError, DalSegnoError
from ..schemas import Checkpoint, Evaluation, Run
from ..storage.store import open_store, replacing, sha256
from ..wire.kinds import KINDS, is_search, kind_of
from .cluster import ClusterClient
from .connection import LONG_SECONDS, route
from .listening import ListeningClient

if TYPE_CHECKING:
    from ..code.submitting import Packer
    from ..uploading import OnProgress

Result = TypeVar("Result")
AnyJob = TypeVar("AnyJob", bound=schemas.Job | schemas.Search)
SpecLike = Mapping[str, Any] | str | Path
OUTAGE_SECONDS = 300  # that a wait sits out


def job_route(job_id: str, *parts: str) -> str:
    return route("searches" if is_search(job_id) else KINDS[kind_of(job_id)].collection, job_id, *parts)


def _view_of(job_id: str) -> type[Any]:
    return schemas.Search if is_search(job_id) else schemas.JOBS[kind_of(job_id)]


def through_outages(
    request: Callable[[], Result], deadline: float = math.inf, tell: Callable[[ApiError], object] | None = None
) -> Result:
    """Repeat a request through an outage of the API, such as a restart, but not past a time on the monotonic clock."""
    deadline = min(deadline, time.monotonic() + OUTAGE_SECONDS)
    while True:
        try:
            return request()
        except ApiError as error:
            if not error.is_temporary or time.monotonic() > deadline:
                raise
            if tell:
                tell(error)
                tell = None
        time.sleep(0.25)


class Client(ClusterClient, ListeningClient):
    """With no arguments it goes by `DALSEGNO_URL` and `DALSEGNO_TOKEN`, or else by what `dalsegno up` left."""

    # ---- Runs

    def submit(self, spec: SpecLike, *, idempotency_key: str | None = None) -> Run:
        """`spec` is a mapping or a spec file. A file's relative paths start at its folder. Its `code` is uploaded."""
        return self._call(
            Run,
            "POST",
            "/runs",
            content=_json(self._packer().spec(_document(spec), spec)),
            headers=_headers(idempotency_key),
        )

    def dry_run(self, spec: SpecLike) -> schemas.DryRun:
        return self._call(
            schemas.DryRun,
            "POST",
            "/runs",
            content=_json(self._packer(upload=False).spec(_document(spec), spec)),
            headers=_headers(),
            params={"dry_run": True},
        )

    def fork(self, ref: str, changes: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None) -> Run:
        """A run that goes on from a checkpoint. `changes` is part of a spec, such as `{"train": {"steps": 900}}`."""
        return self.submit({**(changes or {}), "fork_from": ref}, idempotency_key=idempotency_key)

    def sweep(
        self,
        spec: SpecLike,
        grid: Mapping[str, Sequence[Any]],
        *,
        tag: str | None = None,
        idempotency_key: str | None = None,
    ) -> schemas.Sweep:
        """A run for each combination of the values that `grid` gives by dotted field; all of them, or none."""
        body = _json(
            {"spec": self._packer().spec(_document(spec), spec), "grid": self._packer().grid(grid), "tag": tag}
        )
        headers = _headers(idempotency_key)
        return self._call(schemas.Sweep, "POST", "/sweeps", content=body, headers=headers, timeout=LONG_SECONDS)

    def search(
        self,
        spec: SpecLike,
        space: Mapping[str, str | Sequence[Any]],
        trials: int,
        metric: str = "val/loss",
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> schemas.Search:
        """Start a search. `space` has ranges by dotted field, and the `options` are the rest of `SearchPlan`."""
        body = {"spec": self._packer().spec(_document(spec), spec), "space": self._packer().space(space)}
        content, headers = _json(body | {"trials": trials, "metric": metric} | options), _headers(idempotency_key)
        return self._call(schemas.Search, "POST", "/searches", content=content, headers=headers, timeout=LONG_SECONDS)

    def get_search(self, search_id: str) -> schemas.Search:
        """`wait`, `follow`, `pause`, `resume`, `cancel` and `delete` take a search's id too."""
        return self._call(schemas.Search, "GET", route("searches", search_id))

    def searches(self, **filters: str | Sequence[str]) -> Iterator[schemas.SearchSummary]:
        """Newest first. The filters are `state`, `project` and `owner`."""
        return self._pages(schemas.SearchSummary, "/searches", filters)

    def upload(
        self, path: str | Path, *, project: str | None = None, on_progress: OnProgress | None = None
    ) -> schemas.Upload:
        """Send what the store lacks of a file or a folder. Its `uri` is for your specs, and for those of `project`."""
        from ..uploading import Uploader

        return Uploader(self.transport, on_progress).upload(Path(path), project)

    def rerun(self, run_id: str) -> Run:
        """A new run of the same spec, code and packages."""
        return self._call(Run, "POST", route("runs", run_id, "rerun"))

    def prepare(
        self,
        spec: SpecLike,
        *,
        nodes: int | None = None,
        processes_per_node: int | None = None,
        device: str | None = None,
    ) -> schemas.Preparation:
        """Prepare a spec's data ahead, on the devices that are free, or on at most so many of them."""
        shape = {"nodes": nodes, "processes_per_node": processes_per_node, "device": device}
        body = {"spec": self._packer().spec(_document(spec), spec)} | {
            name: value for name, value in shape.items() if value is not None
        }
        return self._call(schemas.Preparation, "POST", "/preparations", content=_json(body), headers=_headers())

    def preparations(self) -> list[schemas.Preparation]:
        """Newest first."""
        return list(self._pages(schemas.Preparation, "/preparations"))

    def runs(self, **filters: str | Sequence[str]) -> Iterator[Run]:
        """Newest first, or by `sort`. The filters are `state`, `method`, `project`, `owner`, `tag` and `q`."""
        return self._pages(Run, "/runs", filters)

    def run(self, run_id: str) -> Run:
        return self._call(Run, "GET", route("runs", run_id))

    def edit(
        self,
        run_id: str,
        *,
        name: str | None = None,
        project: str | None = None,
        tags: Sequence[str] | None = None,
        notes: str | None = None,
    ) -> Run:
        body = {"name": name, "project": project, "tags": tags, "notes": notes}
        return self._call(Run, "PATCH", route("runs", run_id), json=body)

    def cancel(self, job_id: str) -> Any:
        """A run, or a job of any other kind. Returns it as it now is."""
        return self._call(_view_of(job_id), "POST", job_route(job_id, "cancel"))

    def cancel_tagged(self, tag: str) -> list[Run]:
        """Every run with the tag that has not ended."""
        return self._call(schemas.Page[Run], "POST", "/runs/cancel", json={"tag": tag}).items

    def pause(self, run_id: str) -> Run:
        return self._call(_view_of(run_id), "POST", job_route(run_id, "pause"))

    def resume(
        self, run_id: str, resources: Mapping[str, Any] | None = None, *, train: Mapping[str, Any] | None = None
    ) -> Run:
        """`train` may change `loader_workers` and `debug`."""
        if is_search(run_id) and (resources or train):
            raise DalSegnoError("a search goes on as it was submitted")
        changes = {"resources": resources, "train": train}
        return self._call(_view_of(run_id), "POST", job_route(run_id, "resume"), json=changes)

    def delete(self, run_id: str) -> None:
        self.transport.request("DELETE", route("searches" if is_search(run_id) else "runs", run_id))

    def delete_runs(self, run_ids: Sequence[str], *, dry_run: bool = False) -> None:
        """All of them or none, and at most 1,000."""
        body, params = {"runs": list(run_ids)}, {"dry_run": dry_run}
        self.transport.request("POST", "/runs/delete", json=body, params=params, timeout=LONG_SECONDS)

    @overload
    def wait(self, job: AnyJob, timeout: float | None = None) -> AnyJob: ...
    @overload
    def wait(self, job: str, timeout: float | None = None) -> Run: ...
    def wait(self, job: schemas.Job | schemas.Search | str, timeout: float | None = None) -> Any:
        """The run or other job once it has ended or is paused. Raises TimeoutError after `timeout` seconds."""
        *_, last = self.follow(job if isinstance(job, str) else job.id, timeout)
        return last

    def follow(self, job_id: str, timeout: float | None = None) -> Iterator[Any]:
        """The run or other job, again and again until it has ended or is paused. It outlasts an API restart."""
        return self._poll(_view_of(job_id), job_route(job_id), timeout)

    def _poll(self, view: type[Any], path: str, timeout: float | None) -> Iterator[Any]:
        began, ask = time.monotonic(), partial(self._call, view, "GET", path)
        deadline = math.inf if timeout is None else began + timeout
        try:
            job = ask()
        except ApiError as error:  # a service that this client has never reached is not worth waiting for
            if not (error.is_temporary and self.transport.has_answered):
                raise
            job = through_outages(ask, deadline, self.on_outage)
        while True:
            yield job
            if job.state in (*schemas.ENDED, "paused"):
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"{job.id} is still {job.state} after {timeout:g} s: {job.reason}")
            time.sleep(min(0.25 + (time.monotonic() - began) / 200, 2))
            job = through_outages(ask, deadline, self.on_outage)

    # ---- Own code

    def code(self, digest: str) -> schemas.Code:
        """`digest` is a run's `spec["code"]`."""
        return self._call(schemas.Code, "GET", route("code", digest))

    def code_archive(self, digest: str) -> bytes:
        content = self.transport.request("GET", route("code", digest, "archive")).content
        if f"sha256:{hashlib.sha256(content).hexdigest()}" != digest:
            raise DalSegnoError(f"the code {digest} is damaged in the store")
        return content

    def secrets(self, project: str | None = None) -> list[schemas.Secret]:
        """Their names, and never their values."""
        return list(self._pages(schemas.Secret, "/secrets", {"project": project}))

    def set_secret(self, name: str, value: str, *, project: str = "default") -> schemas.Secret:
        return self._call(schemas.Secret, "PUT", route("secrets", name), content=value, params={"project": project})

    def delete_secret(self, name: str, *, project: str = "default") -> None:
        self.transport.request("DELETE", route("secrets", name), params={"project": project})

    # ---- What they report

    def metrics(
        self,
        run_id: str,
        names: Sequence[str] | str | None = None,
        *,
        from_step: int | None = None,
        to_step: int | None = None,
        max_points: int | None = None,
        cursor: str | None = None,
    ) -> schemas.Metrics:
        """For charts: a series of more than `max_points` (1,000) comes as means, marked `bucketed`. See `history`."""
        joined = names if names is None or isinstance(names, str) else ",".join(names)
        params = {
            "names": joined,
            "from_step": from_step,
            "to_step": to_step,
            "max_points": max_points,
            "cursor": cursor,
        }
        return self._call(schemas.Metrics, "GET", route("runs", run_id, "metrics"), params=params)

    def history(
        self, runs: Iterable[Run | str] | Run | str, names: Sequence[str] | str | None = None
    ) -> dict[str, list[Any]]:
        """Every point, as the columns `run`, `name`, `step` and `value`, which `pandas.DataFrame` takes."""
        from ..history import read_history

        return read_history(self, runs, names)

    def add_metrics(self, run_id: str, series: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
        """Add series of your own, each as `{"steps": [...], "values": [...]}`."""
        body = schemas.NewMetrics.model_validate({"series": series}).model_dump_json()
        self.transport.request("POST", route("runs", run_id, "metrics"), content=body, headers=_headers())

    def logs(
        self, job_id: str, *, attempt: int | None = None, rank: int | None = None, after: int | None = None
    ) -> Iterator[schemas.LogLine]:
        """Of a run or another job. `after` is the id of the last line seen."""
        params = {"attempt": attempt, "rank": rank, "cursor": after, "limit": 2000}
        return self._pages(schemas.LogLine, job_route(job_id, "logs"), params)

    def events(self, job_id: str, *, after: int | None = None) -> Iterator[schemas.Event]:
        return self._pages(schemas.Event, job_route(job_id, "events"), {"cursor": after})

    def samples(self, run_id: str) -> list[schemas.SampleSet]:
        """By step: those rendered while training, and those of its evaluations. `sample` fetches one."""
        return list(self._pages(schemas.SampleSet, route("runs", run_id, "samples")))

    def sample(self, sample: schemas.Sample) -> bytes:
        return self.transport.request("GET", sample.url).content

    def profile(self, run_id: str, steps: int = 5, *, timeout: float | None = None) -> schemas.Profile:
        """Trace the next steps of a live run, and wait until that has succeeded or failed."""
        asked = self._call(schemas.Profile, "POST", route("runs", run_id, "profiles"), json={"steps": steps})
        *_, last = self._poll(schemas.Profile, route("runs", run_id, "profiles", asked.id), timeout)
        return last

    def profiles(self, run_id: str) -> list[schemas.Profile]:
        """Newest first."""
        return list(self._pages(schemas.Profile, route("runs", run_id, "profiles")))

    def fetch(self, file: schemas.Sample | schemas.ProfileFile, folder: str | Path) -> Path:
        """Write a sample or a profile's file into `folder`, under its own name."""
        target = Path(folder) / Path(file.name).name
        with replacing(target) as scratch:
            self._fetch(file.url, scratch)
        return target

    def batch(self, run_id: str, step: int) -> schemas.Batch:
        """Ask for the examples of a step; `wait` for its `items`."""
        return self._call(schemas.Batch, "POST", route("runs", run_id, "batches"), json={"step": step})

    # ---- Checkpoints and evaluations

    def checkpoints(self, run_id: str) -> list[Checkpoint]:
        return list(self._pages(Checkpoint, route("runs", run_id, "checkpoints")))

    def checkpoint(self, ref: str) -> Checkpoint:
        return self._call(Checkpoint, "GET", route("checkpoints", ref))

    def download(self, ref: str, folder: str | Path) -> Path:
        """Fetch a checkpoint's files and verify them. Those that are already there are kept."""
        checkpoint, local = self.checkpoint(ref), open_store(str(Path(folder).absolute()))
        for file in checkpoint.files:
            target = Path(local.uri(file.path))
            if not (target.is_file() and sha256(target) == file.sha256):
                with replacing(target) as scratch:
                    self._fetch(route("checkpoints", checkpoint.id, "files", *file.path.split("/")), scratch)
                    if sha256(scratch) != file.sha256:
                        raise DalSegnoError(f"'{file.path}' of checkpoint {checkpoint.id} is damaged in the store")
        return Path(local.url)

    def pin(self, ref: str, pinned: bool = True) -> Checkpoint:
        return self._call(Checkpoint, "PUT" if pinned else "DELETE", route("checkpoints", ref, "pin"))

    def delete_checkpoint(self, ref: str) -> None:
        self.transport.request("DELETE", route("checkpoints", ref))

    def aliases(self) -> list[schemas.Alias]:
        return list(self._pages(schemas.Alias, "/aliases"))

    def alias(self, name: str, ref: str, *, evaluation: str | None = None) -> schemas.Alias:
        """With `evaluation`, the alias moves only if the checkpoint passed its gate there."""
        return self._call(
            schemas.Alias, "PUT", route("aliases", name), json={"checkpoint": ref, "evaluation": evaluation}
        )

    def alias_history(self, name: str) -> list[schemas.AliasMove]:
        """Newest first."""
        return list(self._pages(schemas.AliasMove, route("aliases", name, "history")))

    def delete_alias(self, name: str) -> None:
        self.transport.request("DELETE", route("aliases", name))

    def register(self, method: str, uri: str) -> Checkpoint:
        """Make a model from elsewhere a checkpoint. The API reads all of it, to hash it."""
        return self._call(Checkpoint, "POST", "/checkpoints", json={"method": method, "uri": uri}, timeout=3600)

    def evaluate(
        self,
        ref: str,
        *,
        data: str | list[Any] | None = None,
        baseline: str | None = None,
        gate: list[Any] | None = None,
        weights: str | None = None,
        code: str | Path | None = None,
        scorers: Sequence[str | Mapping[str, Any]] | None = None,
        entry: str | None = None,
        scores: Mapping[str, str] | None = None,
        project: str | None = None,
        processes: int | None = None,
        idempotency_key: str | None = None,
    ) -> Evaluation:
        """The options are those under `evaluation` in a spec, the `project` to charge, and how many `processes`."""
        own = {
            "code": code and str(code),
            "scorers": scorers and [*scorers],
            "entry": entry,
            "scores": scores and {**scores},
        }
        given = self._packer().spec(
            {"evaluation": {name: value for name, value in own.items() if value} | {"data": data}}
        )
        body = {"checkpoint": ref, "baseline": baseline, "gate": gate, "weights": weights, **given["evaluation"]}
        body |= {name: value for name, value in (("project", project), ("processes", processes)) if value is not None}
        return self._call(
            Evaluation, "POST", "/evaluations", content=json.dumps(body), headers=_headers(idempotency_key)
        )

    def evaluations(self, run_id: str | None = None) -> list[Evaluation]:
        """Newest first."""
        return list(self._pages(Evaluation, "/evaluations", {"run_id": run_id}))

    def evaluation(self, evaluation_id: str) -> Evaluation:
        return self._call(Evaluation, "GET", route("evaluations", evaluation_id))

    def compare(self, *models: schemas.Job | str) -> schemas.Comparison:
        """The scores of runs, checkpoints or evaluations, each with its paired difference from the first."""
        params = {"of": [model if isinstance(model, str) else model.id for model in models]}
        return self._call(schemas.Comparison, "GET", "/comparison", params=params, timeout=LONG_SECONDS)

    def methods(self) -> list[schemas.MethodSummary]:
        return list(self._pages(schemas.MethodSummary, "/methods"))

    def method(self, name: str) -> schemas.Method:
        return self._call(schemas.Method, "GET", route("methods", name))

    def _packer(self, upload: bool = True) -> Packer:
        from ..code.submitting import Packer

        return Packer(self, upload, warnings.warn)


def _document(spec: SpecLike) -> dict[str, Any]:
    if isinstance(spec, str | Path):
        from ..spec import read_spec

        return read_spec(Path(spec))
    return {key: str(value) if isinstance(value, Path) else value for key, value in spec.items()}


def _json(body: Any) -> str:
    return json.dumps(body, default=str)


def _headers(idempotency_key: str | None = None) -> dict[str, str]:
    key = {"Idempotency-Key": quote(idempotency_key, safe=" /:@=+,")} if idempotency_key else {}
    return {"Content-Type": "application/json", **key}
