"""Evaluates a checkpoint and its baseline on the same examples."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from dalsegno.documents import storable
from dalsegno.spec import restore
from dalsegno.wire.journal import Assignment, Evaluated, Started, Underway

from ..data import prepared
from ..data.corpus import Corpus
from ..data.files import Files
from ..engine.setup import configure_torch
from ..identity import note_installed
from ..monitoring.reporting import Reporter
from ..parallel.world import World
from .baselines import Comparison
from .evaluator import Evaluator
from .fingerprints import fingerprint_of, short_digest
from .overlap import overlap_warnings
from .scorers import left_out, score_outputs
from .verdict import judge


def evaluate(assignment: Assignment, results: Path, world: World, reporter: Reporter) -> Evaluated | None:
    """Every process of `world` calls it, on one node. The first gets the result."""
    assert assignment.checkpoint
    spec = restore(assignment.spec)
    note_installed(assignment.evaluation_code, assignment.code)
    configure_torch(spec.train, world.device)
    candidate = Evaluator(spec, assignment.checkpoint, Files.of(assignment), world, reporter)
    corpus = candidate.pinned
    if spec.evaluation.data:
        corpus = Corpus(corpus.train, *candidate.preparation.splits("evaluation.data", spec.evaluation.data))
    else:
        corpus = Corpus(corpus.train, candidate.preparation.restore(Corpus([], corpus.validation, [])).validation, [])
    prepared.trim(candidate.method.files, assignment.cache_gb)

    reporter.write(Started())
    reporter.write(Underway())
    results.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".scoring-", dir=results.parent) as own:  # outputs may be too large for /tmp
        scratch = world.from_first(lambda: own)
        outputs = Path(scratch, "outputs") if spec.evaluation.scorers else None
        report = candidate.evaluate(corpus, results, outputs)
        of_scorers = (
            score_outputs(spec, outputs, assignment, world.device, candidate.team, reporter.pulse) if outputs else {}
        )
        report.extend(of_scorers)
        scored, compared = candidate.close(report, corpus), None
        if assignment.baseline:
            comparison = Comparison(assignment, candidate, corpus, Path(scratch), reporter)
            compared = comparison.baseline_results(results / "baseline", of_scorers)
    if world.rank:
        return None
    overlaps = overlap_warnings(assignment, corpus, candidate.method.files, reporter.pulse)
    warnings = [*left_out(spec, of_scorers), *map(storable, overlaps)]
    for warning in warnings:
        print(f"warning: {warning}", flush=True)
    return Evaluated(
        scores=scored.scores,
        samples=scored.samples,
        checks=judge(spec, scored, compared),
        warnings=warnings,
        test_set=fingerprint_of(corpus.validation),
        comparison_key=short_digest(candidate.method.comparison_key()),
    )
