"""The loop: step, log, save, validate, and stop where all ranks agree to."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing, suppress

from dalsegno.errors import DalSegnoError
from dalsegno.journal import Finished, Measured, Noted, Record, Underway
from dalsegno.retention import is_milestone

from .reporting import Reporter
from .setup import Training
from .step import Metrics
from .world import World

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

    def run(self) -> bool:
        """Train to the end and return True, or until a request to stop and return False."""
        training = self._training
        self._reporter.write(training.started.model_copy(update={"data": None} if self._world.rank else {}))
        self._print(f"{'resuming' if training.resumed else 'starting'} at step {self._progress.step} of {self._last}")
        with closing(training.feed):
            try:
                if self._spec.checkpoint.at_start and not training.resumed:
                    self._save()
                training.stepper.speedometer.restart()
                steps = training.feed.steps(self._progress.step + 1, self._last)
                while self._between_steps() and self._progress.step < self._last:
                    self._log(training.stepper.step(next(steps)))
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
        """Save and validate if it is time. Returns whether to go on."""
        step, policy = self._progress.step, self._spec.checkpoint
        self._reporter.pulse()
        if step == self._training.started.step + 1:
            self._reporter.write(Underway())
        self._training.writer.check()
        is_old = policy.every_minutes is not None and time.monotonic() - self._saved_at > 60 * policy.every_minutes
        is_round = policy.every_steps is not None and step % policy.every_steps == 0
        # Each rank has its own clock, disk and signals, so they vote.
        stop, is_old, backlogged = self._world.any([self._stop_requested(), is_old, self._reporter.is_backlogged()])
        is_last = step >= self._last

        if step > self._saved_step:
            if stop or is_last or is_milestone(step, policy) or ((is_round or is_old) and not backlogged):
                self._save()
            elif (is_round or is_old) and not self._is_skipping_saves:
                self._is_skipping_saves = True
                self._tell(Noted(message=f"step {step}: periodic saves are skipped until the store catches up"))
        if stop and not is_last:
            return False
        # This follows the save and is repeated by a resume, so a fault during it loses neither.
        if is_last or step % self._spec.train.validate_every == 0:
            metrics = self._training.stepper.validate(self._reporter.pulse)
            self._tell(Measured(step=step, values=metrics))
            self._print(f"step {step}/{self._last}  val/loss {metrics['val/loss']:.4f}")
        return True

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
            self._tell(Measured(step=step, values=metrics | self._training.stepper.speedometer.read()))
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
