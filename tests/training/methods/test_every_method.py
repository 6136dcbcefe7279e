"""What the engine promises of every registered method, on each spec that `dalsegno init` writes for it.

A method can switch on more of its randomness here with `methods/NAME/conformance.yaml`, by spec file.
"""

import shutil
from functools import cache

import pytest
import torch

from dalsegno import load
from dalsegno.documents import merge
from dalsegno.spec import METHODS, resolve, spec_class
from dalsegno.training.checkpoints.folders import StoredModel
from dalsegno.training.checkpoints.inference import export, open_model
from support.training import conforming, evaluate, on_ranks, resolved, resume_from_own_rows, train

pytestmark = pytest.mark.slow

SHORT = {
    "train": {"steps": 20, "epochs": None, "micro_batches": 4, "validate_every": 10, "validation_batches": 3},
    "optimizer": {"warmup_steps": 3},
    "emas": [{"name": "slow", "decay": 0.9, "every_steps": 2}],
    "checkpoint": {"every_steps": 15},
    "evaluation": {"when": "never"},
}
# Two groups of two. It also recomputes its blocks, which saves that option runs of its own.
EXTRAS = {"hsdp": {"shard_ranks": 2, "activation_checkpointing": True}}
every_method = pytest.mark.parametrize("method", METHODS)


def layouts(*always, drilled):
    """Each method on each. Those that are `drilled` run for one method here, and for the others in `make drills`."""
    cases = [
        pytest.param(method, *layout, marks=[pytest.mark.drill] * (layout in drilled and method != "audio_ssl"))
        for method in METHODS
        for layout in (*always, *drilled)
    ]
    return pytest.mark.parametrize(("method", "ranks", "parallel"), cases)


@pytest.fixture(scope="session")
def runs(starter, tmp_path_factory):
    """`runs(method, ranks, parallel)` gives a spec and its finished run for each of the method's stages."""

    @cache
    def run(method, ranks, parallel):
        stages = []
        for number, (name, spec) in enumerate(starter(method).items()):
            spec = merge(
                conforming(method, name, spec, SHORT), {"train": {"parallel": parallel, **EXTRAS.get(parallel, {})}}
            )
            if number:
                before = stages if ranks == 1 else run(method, 1, "ddp")
                spec["init_from"] = str(before[number - 1][1].final)
            stages.append((spec, train(tmp_path_factory.mktemp("run"), spec, ranks=ranks)))
        return stages

    return run


def resume_from_step_15(spec, whole, out, ranks):
    shutil.copytree(whole.out, out)
    shutil.rmtree(out / "checkpoints" / whole.final.name)
    return train(out, spec, ranks=ranks)


def assert_same_curves(run, other):
    for name, count in (("train/loss", 20), ("val/loss", 3)):
        assert len(other.series(name)) == count
        assert run.series(name) == pytest.approx(other.series(name), rel=1e-4), name


@layouts((3, "ddp"), (3, "fsdp"), drilled=[(2, "ddp"), (4, "hsdp")])
def test_losses_do_not_depend_on_the_ranks(runs, method, ranks, parallel):
    for (_, alone), (_, spread) in zip(runs(method, 1, "ddp"), runs(method, ranks, parallel), strict=True):
        assert_same_curves(spread, alone)


@layouts((1, "ddp"), (3, "ddp"), (3, "fsdp"), drilled=[(4, "hsdp")])
def test_a_resume_is_bit_equal(runs, method, ranks, parallel, tmp_path):
    for number, (spec, whole) in enumerate(runs(method, ranks, parallel)):
        resumed = resume_from_step_15(spec, whole, tmp_path / str(number), ranks)
        for name in ("train/loss", "train/grad_norm", "train/lr", "val/loss"):
            assert resumed.series(name) == whole.series(name), name
        torch.testing.assert_close(resumed.tensors(20), whole.tensors(20), rtol=0, atol=0)


@every_method
def test_a_resume_onto_other_ranks_stays_on_the_curve(runs, method, tmp_path):
    for number, (spec, whole) in enumerate(runs(method, 3, "fsdp")):
        assert_same_curves(resume_from_step_15(spec, whole, tmp_path / str(number), ranks=1), whole)


@every_method
def test_other_nodes_resume_from_only_their_own_rows(runs, method, tmp_path):
    on_ranks(2, resume_from_own_rows, [whole.checkpoints[15] for _, whole in runs(method, 3, "fsdp")], tmp_path)


@layouts((1, "ddp"), drilled=[(3, "fsdp")])
def test_a_fork_is_bit_equal_to_its_parent_even_as_it_renders_and_debugs(runs, method, ranks, parallel, tmp_path):
    for number, (_, whole) in enumerate(runs(method, ranks, parallel)):
        changes = {"samples": {"every_steps": 17, "count": 2}, "evaluation": {"weights": "slow"}}
        fork = {"fork_from": str(whole.checkpoints[15]), "train": {"debug": True}}
        forked = train(tmp_path / str(number), fork, changes, ranks=ranks)
        assert forked.series("train/loss") == {n: loss for n, loss in whole.series("train/loss").items() if n > 15}
        torch.testing.assert_close(forked.tensors(20), whole.tensors(20), rtol=0, atol=0)
        assert len({path.stem for path in forked.out.glob("samples/step-00000017/*") if path.stat().st_size}) == 2


@every_method
def test_an_evaluation_gives_declared_scores_and_a_checkpoint_passes_against_its_own_export(runs, method, tmp_path):
    """The export is evaluated afresh, so this also shows that scores repeat."""
    for number, (spec, whole) in enumerate(runs(method, 1, "ddp")):
        spec, folder, before = resolved(spec, {"samples": {"count": 1}}), tmp_path / str(number), whole.tensors()
        export(whole.final, folder / "export")
        result = evaluate(folder / "results", spec, whole.final, baseline=folder / "export")
        assert {name.partition("/")[0] for name in result.scores} <= set(spec.scores)
        assert list(folder.glob("results/samples/*"))
        [check] = result.checks
        assert (check.score, check.passed) == (spec.primary_score, True), check.message
        assert (check.difference.low, check.difference.high) == pytest.approx((0, 0), abs=1e-6)
        torch.testing.assert_close(whole.tensors(), before, rtol=0, atol=0)


@every_method
def test_an_export_loads_and_starts_a_run_where_the_checkpoint_would(runs, method, tmp_path):
    spec, whole = runs(method, 1, "ddp")[0]
    export(whole.final, tmp_path / "export")
    assert type(load(tmp_path / "export")) is type(load(whole.final))
    first_losses = [
        train(tmp_path / name, spec, {"init_from": str(folder), "train": {"steps": 1}}).series("val/loss")[0]
        for name, folder in (("a", whole.final), ("b", tmp_path / "export"))
    ]
    assert first_losses == pytest.approx([whole.series("val/loss")[20]] * 2, rel=1e-4)


@every_method
def test_the_stated_parameter_count_is_the_models(runs, method):
    from dalsegno.training.parallel.building import build_empty

    for _, whole in runs(method, 1, "ddp"):
        stated = StoredModel.open(whole.final).manifest.run_spec.parameter_count()
        model = build_empty(open_model(whole.final).method)
        assert stated in (None, sum(parameter.numel() for parameter in model.parameters()))


@every_method
def test_every_preset_resolves_to_a_valid_submission(starter, method):
    first = next(iter(starter(method).values()))
    assert {"tiny", "small"} <= set(spec_class(method).presets)
    for preset in spec_class(method).presets:
        spec = resolve({"method": method, "preset": preset, "data": {"train": first["data"]["train"]}}).spec
        assert resolve(spec.model_dump(mode="json")).spec == spec
