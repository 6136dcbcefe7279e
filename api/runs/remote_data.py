"""What a submission names on the hub or among the uploads: pinned, and held to the submitter's rights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from dalsegno.errors import DataError, Problem, SpecError
from dalsegno.schemas import NewEvaluation, NewSearch
from dalsegno.storage import hub, snapshots
from dalsegno.storage.locations import HUB, UPLOAD, normalise, outside_roots, volume, with_uris, within
from dalsegno.storage.model_folders import read_origin
from dalsegno.storage.pins import pin
from dalsegno.storage.store import StoreUnavailable
from dalsegno.storage.uploads import DIGEST, uploads_in

from ..access import projects
from ..access.auth import Holder
from ..checkpoints import checkpoints, finals
from ..code.uploads import require_right
from ..errors import Refusal
from ..uploads.shelves import may_use
from . import submissions

if TYPE_CHECKING:
    from ..service import Service

CheckAgain = Callable[[dict[str, Any], bool], submissions.Submission]  # `check_again`, bound to its service


def _rights(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key in ("project", "secrets") if (value := document.get(key)) is not None}


def check_again(service: Service, document: dict[str, Any], may_run_code: bool) -> submissions.Submission:
    """For a document that was admitted and pinned earlier. Only its model on the hub must be read once more."""
    model = {"init_from": document.get("init_from")} | _rights(document)
    with RemoteData(service, None, may_run_code).admitted(model, inherited=model):
        return submissions.check_spec(service.database, document, service.settings.data_roots, may_run_code)


class RemoteData:
    """For one request. It asks the hub and the store, so it is used outside any transaction."""

    def __init__(self, service: Service, who: Holder | None, may_run_code: bool) -> None:
        """`who` is None for what was admitted earlier."""
        self._service, self._who, self._may_run_code = service, who, may_run_code
        self._visit, self._may_use = hub.Visit(), cache(partial(may_use, service.store))
        snapshots.use(service.settings.store_url, service.settings.cache_dir)

    def check_spec(self, document: Any, inherited: dict[str, Any] | None = None) -> submissions.Submission:
        """`submissions.check_spec`, for a document that may name either, held to its project's rules."""
        service = self._service
        with self.admitted(document, inherited) as pinned:
            checked = submissions.check_spec(service.database, pinned, service.settings.data_roots, self._may_run_code)
        spec = checked.resolved.spec
        with service.database.reading() as session:
            assert self._who
            projects.require_member(session, self._who, spec.project)
            projects.require_priority(session, spec.project, spec.resources.priority)
            warnings = [*checked.resolved.warnings, *projects.slips(session, spec.project)]
        return checked._replace(resolved=checked.resolved._replace(warnings=warnings))

    def pinned_data(self, body: NewEvaluation) -> NewEvaluation:
        with self.admitted({"data": body.data, "scorers": body.scorers}, ref=body.checkpoint) as pinned:
            return body.model_copy(update=pinned)

    def pinned_search(self, body: NewSearch, choices: dict[str, list[Any]]) -> NewSearch:
        """`choices` are those of its space's ranges that are lists."""
        with self.admitted(body.spec) as spec, self.admitted(choices | _rights(body.spec)) as pinned:
            changed = {field: pinned[field] for field in choices if pinned[field] != choices[field]}
        return body.model_copy(update={"spec": spec, "space": body.space | changed})

    @contextmanager
    def admitted(self, document: Any, inherited: dict[str, Any] | None = None, ref: Any = None) -> Iterator[Any]:
        """Gives the document with its commits. In the block, the hub is read with the job's own token.

        `inherited` is the spec of a run that the job repeats, and `ref` a checkpoint that it evaluates.
        That run's uploads need no right, nor do those of a fork's parent.
        """
        if not isinstance(document, dict) or with_uris(document, lambda *_: "") == document:
            yield document
            return
        inherited = inherited or self._spec_at(ref or document.get("fork_from"))
        given = _rights(document)
        whole = {"project": "default"} | inherited | given
        if not isinstance(project := whole["project"], str):
            raise SpecError(Problem("project", "should be text"))
        is_named = isinstance(whole.get("secrets"), list) and hub.TOKEN in whole["secrets"]
        if is_named and given:
            require_right(self._may_run_code, "a spec with secrets")
        with hub.using_token(self._token(project) if is_named else None):
            yield with_uris(document, partial(self._admit, project, uploads_in(inherited)))

    def _spec_at(self, ref: Any) -> dict[str, Any]:
        """What is wrong with the reference is reported later."""
        with self._service.database.reading() as session, suppress(Refusal):
            if isinstance(ref, str) and (run := finals.find(session, ref)):  # which may still be under way
                return run.spec
            return checkpoints.spec_of(session, checkpoints.find(session, ref)) if isinstance(ref, str) else {}
        return {}

    def _token(self, project: str) -> str:
        with self._service.database.reading() as session:
            return self._service.vault.reveal(session, project, [hub.TOKEN])[hub.TOKEN]

    def _admit(self, project: str, granted: set[str], field: str, uri: str) -> str:
        try:
            if uri.startswith(HUB):
                return self._pinned(field, normalise(uri))
            if (root := volume(normalise(uri))) not in granted:
                self._check_right(root, project)
        except hub.HubUnavailable as error:
            advice = "" if field == "init_from" else ", or give the commit's 40 digits after the @"
            raise hub.HubUnavailable(f"{field}: {error}; try again{advice}") from None
        except (DataError, OSError) as error:
            raise SpecError(Problem(field.removesuffix(".0.uri"), str(error))) from None
        return uri

    def _pinned(self, field: str, uri: str) -> str:
        hub.parse(uri)
        if not within(uri, roots := self._service.settings.data_roots):
            raise DataError(outside_roots(uri, roots))
        uri = pin(uri, self._visit.commit_of)
        if field == "init_from":  # the spec takes its sizes from it, and a worker's check has no token to read them
            self._visit.check(uri)
            read_origin(uri, patient=False)
        with suppress(StoreUnavailable):  # the nodes may have it cached, or a way to the hub that the API lacks
            self._visit.check(uri)
        return uri

    def _check_right(self, root: str, project: str) -> None:
        if not DIGEST.fullmatch(upload_id := root.removeprefix(UPLOAD)):
            raise DataError(f"'{root}' names no upload; give the whole URI that `dalsegno upload` printed")
        if not self._may_use(upload_id, name := self._who.name if self._who else "", project):
            raise DataError(
                f"'{root}' was not uploaded here by {name}, nor shared with the project '{project}'; "
                "its uploader shares it with `dalsegno upload PATH --project NAME`. "
                "If `gc` has freed it, upload it again"
            )
