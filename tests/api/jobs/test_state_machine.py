"""Users, workers and the clock act in any order, against the real control plane on a real database."""

import copy
import re
import shutil
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from sqlalchemy import select

import dalsegno
from dalsegno.api.db import revisions
from dalsegno.api.db.database import Database
from dalsegno.api.db.tables import Attempt, Charge, Hold, Job, Node, Placement, Project, now
from dalsegno.api.errors import Conflict
from dalsegno.api.jobs import attempts, controls, ingest
from dalsegno.api.jobs.states import AT_REST
from dalsegno.api.runs import checks, submissions
from dalsegno.api.scheduling import dispatch, leases
from dalsegno.api.scheduling.rounds import Rounds
from dalsegno.documents import merge
from dalsegno.schemas import Resumption, RunChanges
from dalsegno.wire import journal, protocol
from support.nodes import SPEC

LEASE = 60
NODES = st.sampled_from(["a", "b"])
PROJECTS = st.sampled_from(["x", "y"])
ANY = st.integers(0, 100)


class ControlPlane(RuleBasedStateMachine):
    def __init__(self, database, empty_file):
        """All examples share one engine, and so its compiled statements. Each begins on a copy of the empty file."""
        super().__init__()
        self.database, self.folder = database, Path(database.engine.url.database).parent
        self.folder.mkdir(exist_ok=True)
        shutil.copy(empty_file, database.engine.url.database)
        self.ahead, self.boots, self.runs = timedelta(), count(), []
        self.rounds, self.late_plan = Rounds(database, LEASE, resize_seconds=10), ([], 0)
        # What really runs on each node, whatever the database believes: attempt -> its devices.
        self.senders, self.processes = {}, {}
        for node in "ab":
            self.restart_worker(node)

    @initialize(
        shapes=st.lists(
            st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(0, 2), PROJECTS, st.booleans()), max_size=3
        )
    )
    def submit_some(self, shapes):
        for shape in shapes:
            self.submit(*shape)

    @rule(
        nodes=st.integers(1, 2),
        processes=st.integers(1, 2),
        priority=st.integers(0, 2),
        project=PROJECTS,
        is_elastic=st.booleans(),
        max_hours=st.sampled_from([None, None, 0.01]),
    )
    def submit(self, nodes, processes, priority, project, is_elastic, max_hours=None):
        """One of higher priority preempts at the next tick."""
        resources = {"nodes": nodes, "processes_per_node": processes, "priority": priority}
        resources |= {"min_ranks": 1 if is_elastic else None, "max_hours": max_hours}
        document = merge(SPEC, {"project": project, "resources": resources, "evaluation": {"when": "never"}})
        examined = submissions.check_spec(self.database, document, None)
        with self.database.deciding() as session:
            job = submissions.create(session, document, examined, "user", None)
            checks.take_result(session, job, protocol.CheckResult(problems=[], **self.senders["a"]))
            self.runs.append(job.id)
        self.pass_time(0)

    @rule(which=ANY, verb=st.sampled_from(["cancel", "pause", "resume"]))
    def control(self, which, verb):
        with suppress(Conflict, ZeroDivisionError), self.database.deciding() as session:
            job = session.scalar(select(Job).filter_by(id=self.runs[which % len(self.runs)]))
            getattr(controls, verb)(session, job, "user", *[Resumption()] * (verb == "resume"))

    @rule(project=PROJECTS, quota=st.integers(0, 4))
    def set_quota(self, project, quota):
        with self.database.deciding() as session:
            session.merge(Project(name=project, quota=quota))

    @rule(which=ANY, project=PROJECTS)
    def move_to(self, which, project):
        with suppress(ZeroDivisionError), self.database.deciding() as session:
            job = session.scalar(select(Job).filter_by(id=self.runs[which % len(self.runs)]))
            controls.edit(session, job, RunChanges(project=project), False)

    @rule(seconds=st.sampled_from([0, 15]))
    def pass_time(self, seconds):
        self.ahead += timedelta(seconds=seconds)
        with self.database.reading() as session:
            undisturbed = session.scalars(select(Attempt.id).filter_by(ended_at=None, order=None)).all()
        assert not self.rounds.take(now() + self.ahead).faults
        with self.database.reading() as session:
            for attempt in session.scalars(select(Attempt).where(Attempt.id.in_(undisturbed))):
                if other := re.fullmatch(r"(preempted by|shrinking .* for) (\w+)", attempt.order_reason or ""):
                    self.assert_may_preempt(session, session.scalar(select(Job).filter_by(id=other[2])), attempt.job)

    @rule()
    def another_replica_is_slow(self):
        """It carries out the plan that it made some time ago, and makes the next."""
        slow = Rounds(self.database, LEASE, resize_seconds=10)
        assert not slow.carry_out(*self.late_plan)
        self.late_plan = slow.plan(now() + self.ahead)

    @invariant()
    def a_plan_is_skipped_only_if_it_would_be_empty(self):
        moment = now() + self.ahead
        if not copy.copy(self.rounds).plan(moment)[0]:
            assert not Rounds(self.database, LEASE, resize_seconds=10).plan(moment)[0]

    def assert_may_preempt(self, session, job, victim):
        """A project that keeps within its quota loses nothing to one that has none."""
        quotas = dict(session.execute(select(Project.name, Project.quota)).all())
        active = session.scalars(select(Job).where(Job.project == victim.project, Job.state.not_in(AT_REST)))
        asked = sum(one.resources["nodes"] * one.resources["processes_per_node"] for one in active)
        is_whole = all(node.takes_jobs for node in session.scalars(select(Node)))
        assert not (is_whole and asked <= quotas.get(victim.project, 0) and not quotas.get(job.project))

    @rule(silent=NODES)
    def expire(self, silent):
        for _ in range(5):
            self.heartbeat("b" if silent == "a" else "a", obey=False)
            self.pass_time(15)

    @rule(node=NODES)
    def restart_worker(self, node):
        self.senders[node], self.processes[node] = {"node": node, "boot": str(next(self.boots))}, {}
        about = {"version": dalsegno.__version__, "address": "127.0.0.1", "slots": 2, "gpus": 0}
        with self.database.deciding() as session:
            leases.register(session, protocol.Registration(**about, **self.senders[node]))

    @rule(node=NODES)
    def claim(self, node):
        """Every message that was ever sent to the node arrives once more."""
        with self.database.deciding() as session:
            dispatch.acknowledge(session, protocol.Sender(**self.senders[node]))
            messages = session.scalars(select(Placement.attempt_id).filter_by(node=node)).all()
        for attempt in set(messages) - set(self.processes[node]):
            with suppress(Conflict), self.database.deciding() as session:
                launch = attempts.claim(session, attempt, protocol.Claim(port=1, **self.senders[node]))
                self.processes[node][attempt] = launch.devices
                self.ship(session, node, attempt, journal.Started(), launch.node_rank)
                self.ship(session, node, attempt, journal.Measured(step=1, values={}), launch.node_rank)

    def ship(self, session, node, attempt, record, rank):
        chunk = protocol.StreamSlice(stream=f"{node}-{record.kind}", rank=rank, first=0, records=[record])
        ingest.take_shipment(session, attempt, protocol.Shipment(chunks=[chunk], **self.senders[node]))

    @rule(node=NODES, obey=st.booleans())
    def heartbeat(self, node, obey):
        def beat(gone):
            message = protocol.Heartbeat(supervising=list(self.processes[node]), gone=gone, **self.senders[node])
            with self.database.deciding() as session:
                return leases.heartbeat(session, message).orders

        orders = beat([])
        for attempt, order in orders.items() if obey else ():
            self.end(node, attempt, protocol.Outcome(kind="stopped" if order == "stop" else "aborted"))
        beat([attempt for attempt in orders if attempt not in self.processes[node]])

    @rule(node=NODES, which=ANY, cause=st.sampled_from([None, "crash", "peer", "fatal"]))
    def finish(self, node, which, cause):
        if own := sorted(self.processes[node]):
            failure = journal.Failed(cause=cause, message=cause) if cause else None
            self.end(
                node, own[which % len(own)], protocol.Outcome(kind="failed" if cause else "complete", failure=failure)
            )

    def end(self, node, attempt, outcome):
        self.processes[node].pop(attempt, None)
        with suppress(Conflict), self.database.deciding() as session:
            if outcome.kind == "complete":
                rank = session.get(Placement, (attempt, node)).node_rank
                self.ship(session, node, attempt, journal.Finished(complete=True), rank)
            attempts.finish(session, attempt, protocol.FinalReport(outcome=outcome, **self.senders[node]))

    @invariant()
    def no_device_is_used_twice_or_free_while_in_use(self):
        with self.database.reading() as session:
            holds = {(hold.node, hold.device): hold.attempt_id for hold in session.scalars(select(Hold))}
        for node, own in self.processes.items():
            for attempt, devices in own.items():
                assert all(holds.get((node, device)) == attempt for device in devices)

    @invariant()
    def a_job_has_one_live_attempt_exactly_while_it_is_active(self):
        with self.database.reading() as session:
            live = Counter(session.scalars(select(Attempt.job_id).filter_by(ended_at=None)))
            for job in session.scalars(select(Job)):
                assert live[job.id] == (job.state in ("starting", "running", "publishing"))
                assert job.requested is None or live[job.id]

    @invariant()
    def a_live_attempt_has_a_size_that_its_run_allows_and_its_project_is_charged_for_just_that(self):
        with self.database.reading() as session:
            live = session.scalars(select(Attempt).filter_by(ended_at=None)).all()
            charged = select(Charge.attempt_id, Charge.project, Charge.devices).filter_by(ended_at=None)
            assert sorted(session.execute(charged)) == sorted((one.id, one.job.project, one.ranks) for one in live)
            for attempt, asked in ((one, one.job.resources) for one in live):
                most = asked["nodes"] * asked["processes_per_node"]
                assert (asked["min_ranks"] or most) <= attempt.ranks <= most
                assert len({len(placement.devices) for placement in attempt.placements}) == 1

    def teardown(self):
        """No job is stuck: once the nodes behave, every run comes to rest and every device is freed."""
        try:
            for _ in range(10 * len(self.runs) + 2):
                self.pass_time(15)
                for node in "ab":
                    self.claim(node)
                    self.heartbeat(node, obey=True)
                for node in "ab":
                    self.finish(node, 0, None)
                with self.database.reading() as session:
                    states = set(session.scalars(select(Job.state)))
                    if states <= {"paused", "succeeded", "failed", "cancelled"} and not session.scalar(select(Hold)):
                        return
            raise AssertionError(f"stuck, with runs that are {states}")
        finally:
            self.database.engine.dispose()
            shutil.rmtree(self.folder)


@pytest.mark.slow
def test_the_invariants_hold_in_any_order_of_events(tmp_path):
    empty = Database(f"sqlite:///{tmp_path}/empty.db")
    revisions.migrate(empty)
    empty.engine.dispose()
    database, limits = (
        Database(f"sqlite:///{tmp_path}/live/state.db"),
        settings(max_examples=40, stateful_step_count=30),
    )
    run_state_machine_as_test(lambda: ControlPlane(database, tmp_path / "empty.db"), settings=limits)
