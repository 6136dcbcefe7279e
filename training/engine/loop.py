"""The loop: step, log, save, validate, render, and stop where all ranks agree to."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing, suppress

from dalsegno.errors import DalSegnoError
from dalsegno.spec.retention import is_milestone
from dalsegno.wire.journal import Finished, Measured, Noted, Record, Underway

from ..monitoring.debugging import print_batches
from ..monitoring.profiling import Profiler
from ..monitoring.reporting import Reporter
from ..monitoring.timing import StepTimes
from ..parallel.world import World
from .rendering import render
from .setup import Training
from .step import Metrics

PRINT_SECONDS = 10


class Diverged(DalSegnoError):
    pass


class Loop:
    def __init__(
        self, training: Training, world: World, reporter: Reporter, stop_requested: Callable[[], bool]
    ) -> None:
        self._training, self._world, self._reporter, self._stop_requested = (
            training,
            world,
            reporter,
            stop_requested,
        )
        self._spec, self._progress = training.method.spec, training.stepper.progress
        self._last = training.feed.total_steps
        self._saved_step, self._saved_at = self._progress.step, time.monotonic()
        self._printed_at = 0.0
        self._is_skipping_saves = False
        self._times = StepTimes(world.waits, world.rank, world.size, world.sum)
        self._profiler = Profiler(training.workspace, world, reporter)

    def run(self) -> bool:
        """Train to the end and return True, or until a request to stop and return False."""
        training = self._training
        if self._progress.total_steps != self._last and self._progress.step >= self._last:
            raise DalSegnoError(f"train.epochs: that ends at step {self._last}, which fork_from has already reached")
        self._progress.total_steps = self._last
        self._reporter.write(training.started.model_copy(update={"data": None} if self._world.rank else {}))
        self._print(f"{'resuming' if training.resumed else 'starting'} at step {self._progress.step} of {self._last}")
        with closing(training.feed):
            try:
                if self._spec.checkpoint.at_start and not training.resumed:
                    self._save()
                training.stepper.speedometer.restart()
                if self._spec.train.debug and self._world.rank == 0:
                    with self._times.aside():
                        print_batches(training.feed, self._progress.step + 1)
                steps = training.feed.steps(self._progress.step + 1, self._last)
                while self._between_steps() and self._progress.step < self._last:
                    with self._times.loading():
                        micro_batches = next(steps)
                    self._log(training.stepper.step(micro_batches))
            except BaseException:
                with suppress(Exception):  # a checkpoint from before the fault is worth finishing
                    training.writer.wait()
                raise
        training.writer.wait()
        complete = self._progress.step >= self._last
        self._print("finished" if complete else f"stopped at step {self._progress.step}")
        self._reporter.write(Finished(complete=complete))
        return complete

    def _between_steps(self) -> bool:
        """Do whatever it is time for. Returns whether to go on."""
        step, minutes = self._progress.step, self._spec.checkpoint.every_minutes
        self._reporter.pulse()
        if step == self._training.started.step + 1:
            self._reporter.write(Underway())
        self._training.writer.check()
        is_old = minutes is not None and time.monotonic() - self._saved_at > 60 * minutes
        # Each rank has its own clock, disk and signals, so they vote.
        votes = [self._stop_requested(), is_old, self._reporter.is_backlogged(), bool(self._profiler.request())]
        stop, is_old, backlogged, is_profile_wanted = self._world.any(votes)
        is_last = step >= self._last

        if step > self._saved_step:
            self._save_if_due(stop or is_last, is_old, backlogged)
        if self._profiler.is_due(step, stop or is_last):
            with self._times.aside():
                self._profiler.end(step)
        if stop and not is_last:
            return False
        self._validate_and_render(
            is_last
        )  # this follows the save and is repeated by a resume, so a fault in it loses neither
        if is_profile_wanted and not is_last:
            with self._times.aside():
                self._profiler.begin(step)
        return True

    def _save_if_due(self, is_ending: bool, is_old: bool, backlogged: bool) -> None:
        step, policy = self._progress.step, self._spec.checkpoint
        is_periodic = is_old or (policy.every_steps is not None and step % policy.every_steps == 0)
        if is_ending or is_milestone(step, policy) or (is_periodic and not backlogged):
            with self._times.aside():
                self._save()
        elif is_periodic and not self._is_skipping_saves:
            self._is_skipping_saves = True
            self._tell(Noted(message=f"step {step}: periodic saves are skipped until the store catches up"))

    def _validate_and_render(self, is_last: bool) -> None:
        step, sample_every = self._progress.step, self._spec.samples.every_steps
        if is_last or step % self._spec.train.validate_every == 0:
            with self._times.aside():
                metrics = self._training.stepper.validate(self._reporter.pulse)
            self._tell(Measured(step=step, values=metrics))
            self._print(f"step {step}/{self._last}  val/loss {metrics['val/loss']:.4f}")
        if step and sample_every and step % sample_every == 0:
            with self._times.aside():
                render(self._training, self._world, self._reporter)

    def _save(self) -> None:
        self._training.writer.save(self._training.stepper.optimizer.state(), self._progress)
        self._saved_step, self._saved_at, self._is_skipping_saves = (
            self._progress.step,
            time.monotonic(),
            False,
        )

    def _log(self, metrics: Metrics) -> None:
        step, skipped, now = self._progress.step, self._progress.skipped_in_a_row, time.monotonic()
        if skipped or step == self._last or step % self._spec.train.log_every == 0:
            pace = self._training.stepper.speedometer.read() | self._times.read()
            self._tell(Measured(step=step, values=metrics | pace))
        state = f"loss {metrics['train/loss']:.4f}, gradient norm {metrics['train/grad_norm']:.3g}"
        if skipped >= self._spec.train.max_skipped_steps:
            raise Diverged(
                f"diverged: the loss or gradient was not finite in {skipped} steps in a row, up to step {step} "
                f"({state}); lower optimizer.lr, or check the data"
            )
        if skipped:
            self._tell(Noted(message=f"step {step}: update skipped ({state})"))
        if now - self._printed_at > PRINT_SECONDS:
            self._printed_at = now
            self._print(f"step {step}/{self._last}  {state}")

    def _tell(self, record: Record) -> None:
        if self._world.rank == 0:
            self._reporter.write(record)

    def _print(self, line: str) -> None:
        if self._world.rank == 0:
            print(line, flush=True)
