"""The loop: step, log, save, validate, render, and stop where all ranks agree to."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing, suppress

from dalsegno.errors import DalSegnoError, suggest
from dalsegno.spec.early_stop import Plateau, after_validation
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
        self._has_saved = training.has_saved  # anything of its own
        self._why_early: str | None = None  # once the run is over before its last step
        self._printed_at = 0.0
        self._is_skipping_saves = False
        self._times = StepTimes(world.waits, world.rank, world.size, world.sum)
        self._profiler = Profiler(training.workspace, world, reporter)

    def run(self) -> bool:
        """Train to the end, be it an early one, and return True, or until a request to stop and return False."""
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
        why = self._why_early
        complete = self._progress.step >= self._last or why is not None
        if why:
            self._tell(Noted(message=why))
        self._print("finished" if complete else f"stopped at step {self._progress.step}")
        self._reporter.write(Finished(complete=complete, stopped_early=why is not None, why=why))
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
        if not self._validate_and_render(is_last):
            if self._profiler.is_due(step, is_ending=True):
                self._profiler.end(step)
            return False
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

    def _validate_and_render(self, is_last: bool) -> bool:
        """Returns whether to go on. It follows the save and a resume repeats it, so a fault in it loses neither."""
        step, sample_every, stop = self._progress.step, self._spec.samples.every_steps, False
        if (every := self._spec.train.validate_every) and (is_last or step % every == 0):
            with self._times.aside():
                metrics = self._training.stepper.validate(self._reporter.pulse)
            self._tell(Measured(step=step, values=metrics))
            self._print(f"step {step}/{self._last}  val/loss {metrics['val/loss']:.4f}")
            plateau = self._judge(metrics)
            # A search cuts a trial for what it has just logged, so the ranks vote again.
            stop = not is_last and (self._why_early is not None or self._world.any([self._stop_requested()])[0])
            if (stop or plateau.best_step == step) and (step > self._saved_step or not self._has_saved):
                with self._times.aside():
                    self._save()
            self._progress.plateau = plateau  # only now, so that a resume from this step counts the validation once
        if step and sample_every and step % sample_every == 0:
            with self._times.aside():
                render(self._training, self._world, self._reporter)
        return not stop

    def _judge(self, metrics: Metrics) -> Plateau:
        """For `train.early_stop`. All ranks hold the same metrics, so they decide alike."""
        progress, options = self._progress, self._spec.train.early_stop
        if options is None:
            return progress.plateau
        if options.metric not in metrics:
            raise DalSegnoError(f"train.early_stop.metric: no such metric; {suggest(options.metric, metrics)}")
        plateau = after_validation(progress.plateau, self._spec, progress.step, metrics[options.metric])
        if plateau.waited >= options.patience and progress.step < self._last:
            best = "none was finite" if plateau.best_step is None else f"the best was at step {plateau.best_step}"
            enough = f" by more than {options.min_delta:g} (min_delta)" if options.min_delta else ""
            self._why_early = (
                f"stopped early at step {progress.step}: {options.metric} has not improved{enough} "
                f"in {plateau.waited} validation{'s' * (plateau.waited > 1)}, and {best}"
            )
        return plateau

    def _save(self) -> None:
        self._training.writer.save(self._training.stepper.optimizer.state(), self._progress)
        self._saved_step, self._saved_at = self._progress.step, time.monotonic()
        self._has_saved, self._is_skipping_saves = True, False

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
