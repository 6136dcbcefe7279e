"""What each call of `dalsegno.job` does while a script trains."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path

from dalsegno.job.stop_agreement import StopAgreement
from dalsegno.spec.script import Spec
from dalsegno.wire.journal import Noted, Rendered, Workspace

from ..monitoring.reporting import Reporter, Shown
from .calls import Calls, sample_file
from .parts import Parts
from .peers import Peers
from .saved_files import Restored
from .series import Series

MOST_UNSETTLED = 2  # checkpoints that wait for other ranks, besides those that wait for the store
MOST_WAITING_SAMPLES, MOST_WAITING_BYTES = 1000, 1 << 30  # that are not yet in the store


class TrainingCalls(Calls):
    def __init__(
        self,
        spec: Spec,
        restored: Restored | None,
        workspace: Workspace,
        scratch: Path,
        peers: Peers,
        reporter: Reporter,
        stop_requested: Callable[[], bool],
    ) -> None:
        super().__init__("run", spec, spec.script.params, restored and restored.files, scratch)
        self._workspace, self._peers, self._reporter, self._stop_requested = workspace, peers, reporter, stop_requested
        resumed, has_written = (
            (restored.manifest.progress.step, peers.rank in restored.writers) if restored else (None, False)
        )
        self.parts, self.series = Parts(peers.rank, scratch, resumed, has_written, reporter), Series(peers, reporter)
        self.agreement, self._asking = StopAgreement(peers.store), threading.Lock()
        self.is_stop_wanted = False  # on any rank
        self.was_told_to_stop = self.is_script_gone = False
        self.uploads_samples = False  # so that a sample's file goes once it is stored
        self._samples: dict[Path, int] = {}
        self._told: set[str] = set()
        self.last_step = 0  # that this rank has logged

    def begin_checkpoint(self, step: int) -> str:
        """Waits while the store is down, since skipping might lose the last checkpoint, and going on fills the disk."""
        began = time.monotonic()
        while self._reporter.is_backlogged() or len(self.parts.unsettled) > MOST_UNSETTLED:
            if self.is_stop_wanted or self.is_script_gone or self.parts.is_awaited(step):
                break
            if time.monotonic() - began > 30:
                self._tell("the script waits to save, since its earlier checkpoints are not yet stored")
            self._reporter.pulse()
            time.sleep(0.02)
        return str(self.parts.begin(step))

    def abandon_checkpoint(self, step: int) -> None:
        self.parts.abandon(step)

    def end_checkpoint(self, step: int, files: list[str], empty_folders: list[str], seconds: float) -> None:
        self.parts.end(step, files, empty_folders, seconds, self.agreement.calls)

    def log(self, step: int, values: dict[str, float]) -> None:
        self._peers.count_in("logged")
        self.series.add(step, values)
        self.last_step = max(self.last_step, step)

    def set_total_steps(self, steps: int) -> None:
        self._peers.send(0, "total_steps", steps)

    def should_stop(self, is_signalled: bool) -> bool:
        with self._asking:
            self._peers.count_in("asking")
            self._peers.count_in("asked")
            self.was_told_to_stop = self.agreement.ask(is_signalled or self.is_stop_wanted or self._stop_requested())
        return self.was_told_to_stop

    def place_sample(self) -> str | None:
        self._samples = {path: size for path, size in list(self._samples.items()) if path.exists()}
        if len(self._samples) < MOST_WAITING_SAMPLES and sum(self._samples.values()) < MOST_WAITING_BYTES:
            return super().place_sample()
        self._tell("samples are left out for as long as the earlier ones are not stored")
        return None

    def sample(self, step: int, copy: str, name: str, caption: str | None) -> None:
        name = f"rank{self._peers.rank}-{name}" if self._peers.rank else name
        (target := self._workspace.samples(step) / name).parent.mkdir(parents=True, exist_ok=True)
        if self.uploads_samples:
            self._samples[target] = Path(copy).stat().st_size
        Path(copy).replace(target)
        samples = [sample_file(name, caption)]
        self._reporter.show(step, (Shown.read(target.parent, one) for one in samples))
        self._reporter.write(Rendered(step=step, samples=samples))

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._reporter.write(Noted(message=message))
