"""A node that speaks the workers' protocol and trains nothing, for tests of the control plane alone."""

import hashlib
import time
import uuid

import dalsegno
from dalsegno.wire.protocol import PartRecord, checkpoint_key, part_record_key, profile_key, samples_key

SPEC = {"method": "audio_ssl", "data": {"train": "/data/music"}, "train": {"steps": 100}}


class PretendNode:
    def __init__(self, api, name="a", slots=4, gpus=0, **about):
        self.api, self.name, self._devices = api, name, {"slots": slots, "gpus": gpus, **about}
        self.boot()

    def boot(self):
        self._boot, self.launches, self._sent = uuid.uuid4().hex, {}, {}
        self.send("register", version=dalsegno.__version__, address="127.0.0.1", home=self.name, **self._devices)
        self.send("pong")

    def send(self, path, status=None, **fields):
        reply = self.api.http.post(f"/worker/{path}", json={"node": self.name, "boot": self._boot, **fields})
        assert reply.status_code in ((status,) if status else (200, 204)), reply.text
        return reply.json() if reply.content else None

    def work(self):
        """Pass every check and claim every launch that is due for this node."""
        for _ in range(2):
            for task, node, subject in self.api.tick():
                if task.endswith("check"):
                    self.send(f"checks/{subject}", problems=[])
                elif task.endswith("ping"):
                    self.send("pong")
                elif node == self.name:
                    self.claim(subject)
        return self

    def claim(self, attempt):
        self.launches[attempt] = self.send(f"attempts/{attempt}/claim", port=29500)
        return self.launches[attempt]

    def beat(self, **fields):
        return self.heartbeat(**fields)["orders"]

    def heartbeat(self, **fields):
        return self.send("heartbeat", supervising=list(self.launches), **fields)

    def ship(self, attempt, *records, rank=0, status=None):
        first = self._sent.get((attempt, rank), 0)
        self._sent[attempt, rank] = first + len(records)
        chunk = {"stream": f"journal-{rank}", "rank": rank, "first": first, "records": records}
        self.send(f"attempts/{attempt}/journal", status, chunks=[chunk])

    def resend(self, attempt):
        """Go on from what a restored database says that it has."""
        self._sent[attempt, 0] = self.send(f"attempts/{attempt}/journal", chunks=[])["received"]["journal-0"]

    def start(self, attempt, step=0):
        self.ship(attempt, {"kind": "started", "step": step, "total_steps": 100})

    def measure(self, attempt, steps, name="train/loss", value=float):
        self.ship(attempt, *({"kind": "measured", "step": step, "values": {name: value(step)}} for step in steps))

    def save(self, attempt, step, rank=0):
        self.ship(attempt, {"kind": "saved", "step": step, "files": [], "blocked_seconds": 0}, rank=rank)
        key = f"{checkpoint_key(self.launches[attempt]['prefix'], step)}/part-{rank}"
        self.api.service.store.write(key, b"weights")
        file = {"path": f"part-{rank}", "size": 7, "sha256": hashlib.sha256(b"weights").hexdigest(), "key": key}
        ranks = self.launches[attempt]["nodes"] * len(self.launches[attempt]["devices"])
        record = PartRecord(step=step, ranks=ranks, files=[file], time=time.time())
        self.api.service.store.write(part_record_key(key.rpartition("/")[0], rank), record.model_dump_json().encode())
        self.send(f"attempts/{attempt}/parts", step=step, rank=rank, files=[file])

    def render(self, attempt, step, files, caption=None):
        """`files` are a media type and the bytes, by name."""
        samples = [{"name": name, "media_type": kind, "caption": caption} for name, (kind, _) in files.items()]
        record = {"kind": "rendered", "step": step, "samples": samples}
        contents = {name: content for name, (_, content) in files.items()}
        self._deliver(attempt, 0, record, samples_key(attempt.split("-")[0], step), contents)

    def trace(self, attempt, profile_id, rank):
        name = f"rank-{rank}.json"
        record = {"kind": "profiled", "profile": profile_id, "first_step": 1, "last_step": 5, "files": [name]}
        self._deliver(attempt, rank, record, profile_key(attempt.split("-")[0], profile_id), {name: b"{}"})

    def _deliver(self, attempt, rank, record, folder, contents):
        for name, content in contents.items():
            self.api.service.store.write(f"{folder}/{name}", content)
        sizes = {name: len(content) for name, content in contents.items()}
        self.send(f"attempts/{attempt}/outputs", rank=rank, record=record, sizes=sizes)

    def finish(self, attempt, kind="complete", cause=None):
        if kind == "complete" and self.launches[attempt]["node_rank"] == 0:
            self.ship(attempt, {"kind": "finished", "complete": True})
        failure = {"cause": cause, "message": f"a {cause} fault"} if cause else None
        self.send(f"attempts/{attempt}/finish", outcome={"kind": kind, "failure": failure})
        del self.launches[attempt]

    def score(self, evaluation_id, value, *outcomes):
        attempt = f"{evaluation_id}-1"
        scores = {"retrieval": {"value": value, "low": None, "high": None, "n": 1}}
        checks = [
            {"score": "retrieval", "rule": "min", "limit": 0, "passed": one, "message": "why"} for one in outcomes
        ]
        self.ship(
            attempt, {"kind": "started"}, {"kind": "evaluated", "scores": scores, "samples": [], "checks": checks}
        )
        self.finish(attempt)
