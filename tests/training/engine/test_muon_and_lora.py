"""Muon, cooldowns and LoRA in whole runs. audio_ssl has the most to go wrong: a teacher follows its student."""

import shutil

import pytest
import torch

import dalsegno
from dalsegno.documents import merge
from dalsegno.errors import DataError
from dalsegno.spec import memory
from dalsegno.training.checkpoints import base
from dalsegno.training.checkpoints.folders import StoredModel
from dalsegno.training.checkpoints.inference import export
from dalsegno.training.checkpoints.tensors import TensorFiles
from dalsegno.training.engine.muon import orthogonalized
from support.api import Api
from support.archives import publish, unpacked
from support.cluster import QUICK
from support.nodes import PretendNode
from support.pretend_gpu import pretend_gpu
from support.training import Trained, on_ranks, resolved, set_up, train, train_each

SHORT = {
    "model": {"depth": 1},
    "train": {"steps": 4, "micro_batches": 4, "validate_every": 4, "validation_batches": 1},
    "optimizer": {
        "kind": "muon",
        "lr": 0.01,
        "schedule": "wsd",
        "warmup_steps": 1,
        "cooldown_steps": 2,
        "final_weight_decay": None,
    },
    "objective": {"momentum": 0.5, "final_momentum": 0.5},
    "checkpoint": {"every_steps": 2},
    "emas": [{"name": "slow", "decay": 0.9}],
}
LORA = {"train": {"lora": {"rank": 3, "alpha": 6, "also_train": ["proj_out"]}}}
QKV = "student.blocks.0.attn.qkv.weight"


@pytest.fixture(scope="module")
def runs(starter, tmp_path_factory):
    """The spec and the run of pretraining with Muon, and of tuning that with LoRA."""
    folder, spec = tmp_path_factory.mktemp("recipes"), merge(starter("audio_ssl")["run.yaml"], QUICK, SHORT)
    pretrained = train(folder / "muon", spec)
    tuning = merge(spec, LORA, {"init_from": str(pretrained.final)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "FILE_BYTES", 20_000)
        return {"muon": (spec, pretrained), "lora": (tuning, train(folder / "lora", tuning))}


def copy_of_step_2(run, out):
    shutil.copytree(run.checkpoints[2], out / "checkpoints" / run.checkpoints[2].name)
    return out


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(-5, -4, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalized(matrix) @ right.T
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert not orthogonalized(torch.zeros(shape)).any()


def test_muons_steps_are_those_of_torchs_on_each_of_the_fused_maps(runs, tmp_path):
    with set_up(tmp_path, runs["muon"][0]) as run:
        optimizer, ours = run.stepper.optimizer, run.replica.model.get_parameter(QKV)
        start, theirs = ours.detach().clone(), [part.detach().clone().requires_grad_() for part in ours.chunk(3)]
        reference = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
        for step, norm in enumerate((0.5, 8.0, 2.0)):
            ours.grad = torch.randn_like(ours)
            for part, gradient in zip(theirs, ours.grad.chunk(3), strict=True):
                part.grad = gradient / max(1, norm / run.method.spec.optimizer.clip_norm)
            optimizer.update(0.1, 0.5, norm, step, scale=1)
            reference.step()
        assert (ours - torch.cat(theirs)).norm() < 0.05 * (ours - start).norm()  # torch's iterates in bf16
        state = optimizer.state()
        assert f"adamw/mean/{QKV}" not in state and "adamw/mean/predictor.proj_out.weight" in state


@pytest.mark.parametrize("recipe", ["muon", "lora"])
def test_a_resume_is_bit_equal(runs, recipe, tmp_path):
    spec, whole = runs[recipe]
    torch.testing.assert_close(train(copy_of_step_2(whole, tmp_path), spec).tensors(), whole.tensors(), rtol=0, atol=0)


def test_a_cooldown_fork_is_bit_equal_to_a_run_that_was_planned_so(runs, tmp_path):
    spec, planned = runs["lora"]  # whose masks follow the horizon too, so the parent is given that
    stable = train(
        tmp_path / "stable", spec, {"train": {"steps": 2}, "optimizer": {"cooldown_steps": 0, "decay_steps": 4}}
    )
    cooled = train(tmp_path / "cooled", {"fork_from": str(stable.final), "optimizer": {"cooldown_steps": 2}})
    torch.testing.assert_close(cooled.tensors(), planned.tensors(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parallel",
    [
        pytest.param({"parallel": "hsdp", "shard_ranks": 2}, id="hsdp"),  # which takes the paths of both the others
        pytest.param({"parallel": "fsdp"}, id="fsdp", marks=pytest.mark.drill),
        pytest.param({"parallel": "ddp"}, id="ddp", marks=pytest.mark.drill),
    ],
)
def test_four_ranks_keep_the_curve_and_resume_bit_equal(runs, parallel, tmp_path):
    spread = {"train": parallel, "resources": {"processes_per_node": 4, "device": "cpu"}}
    documents = {tmp_path / recipe: merge(spec, spread) for recipe, (spec, _) in runs.items()}
    on_ranks(4, train_each, documents)
    for out in documents:
        alone = runs[out.name][1]
        assert Trained(out).series("train/loss") == pytest.approx(alone.series("train/loss"), rel=1e-4)
        four, one = (StoredModel.open(run.final).weights()[QKV] for run in (Trained(out), alone))
        torch.testing.assert_close(four, one, rtol=0, atol=1e-5)
    again = {copy_of_step_2(Trained(out), out / "again"): document for out, document in documents.items()}
    on_ranks(4, train_each, again)
    for out in again:
        torch.testing.assert_close(Trained(out).tensors(), Trained(out.parent).tensors(), rtol=0, atol=0)


def test_frozen_weights_have_no_state_and_are_stored_once(runs):
    parent, run = runs["muon"][1].tensors(), runs["lora"][1]
    first, last = (base.base_files(folder / "assets") for folder in run.checkpoints.values())
    assert len(last) > 1 and all(one.samefile(other) for one, other in zip(first, last, strict=True))
    frozen, own = TensorFiles(last), TensorFiles(run.final.glob("tensors-*"))
    assert QKV in frozen and all(torch.equal(frozen[name], parent[name]) for name in frozen)
    assert not frozen.keys() & {name.rpartition("/")[2] for name in own}
    assert not torch.equal(own["predictor.proj_out.weight"], parent["predictor.proj_out.weight"])


def test_a_teacher_follows_its_student_with_the_adapters_merged(runs, tmp_path):
    at_once = {"train": {"steps": 3}, "objective": {"momentum": 0.0, "final_momentum": 0.0}}
    weights = StoredModel.open(train(tmp_path, runs["lora"][0], at_once).final).weights()
    torch.testing.assert_close(weights[QKV.replace("student", "teacher")], weights[QKV])


@pytest.mark.parametrize("which", ["raw", "slow"])
def test_a_run_from_a_lora_checkpoint_starts_from_the_merged_weights(runs, which, tmp_path):
    tuned = runs["lora"][1]
    tensors, prefix = tuned.tensors(), "ema/slow/" * (which == "slow") + QKV
    expected = tensors[QKV] + 2 * tensors[f"{prefix}_lora.up"] @ tensors[f"{prefix}_lora.down"]
    with set_up(tmp_path, runs["muon"][0]) as plain:
        assert StoredModel.open(tuned.final).weights(which).keys() == plain.replica.shards().keys()
    start = {
        "init_from": str(tuned.final),
        "init_weights": which,
        "checkpoint": {"at_start": True},
        "train": {"steps": 3},
    }
    run = train(tmp_path / "next", runs["muon"][0], start)
    torch.testing.assert_close(run.tensors(0)[QKV], expected)
    assert not torch.equal(expected, tensors[QKV]) and not base.base_files(run.final / "assets")


def test_a_lora_checkpoint_is_downloaded_as_an_archive_that_loads(runs, tmp_path):
    api = Api(tmp_path / "home", "")
    folder = unpacked(api, publish(api, PretendNode(api), runs["lora"][1].final, tmp_path), tmp_path / "out")
    api.service.database.engine.dispose()
    assert dalsegno.load(folder)
    torch.testing.assert_close(StoredModel.open(folder).weights(), StoredModel.open(runs["lora"][1].final).weights())


def test_a_checkpoint_without_its_base_says_so(runs, tmp_path):
    shutil.copytree(runs["lora"][1].final, tmp_path / "part", ignore=shutil.ignore_patterns("lora_base"))
    with pytest.raises(DataError, match="lacks the weights that LoRA froze"):
        dalsegno.load(tmp_path / "part")


def test_lora_and_muon_keep_to_the_gpu_and_the_export_is_the_model_that_was_validated(starter, tmp_path):
    brief = {
        "train": {"steps": 2, "micro_batches": 1, "micro_batch_size": 1, "validation_batches": 1},
        "model": {"width": 16, "sequence_length": 32, "layers": 1},
    }
    brief |= {
        "optimizer": {"warmup_steps": 0, "lr": 0.03},
        "evaluation": {"when": "never"},
        "data": {"max_validation_files": 1},
    }
    spec = merge(starter("composer")["run.yaml"], brief)
    parent = {"init_from": str(train(tmp_path / "parent", spec).final)}
    recipe = {"train": {"lora": {"rank": 2}}, "optimizer": {"kind": "muon"}, "samples": {"every_steps": 2, "count": 1}}
    with pretend_gpu() as gpu:
        run = train(tmp_path / "tuned", spec, parent, recipe, device="cuda")
    assert gpu.operations and not gpu.mistakes and list(run.out.glob("samples/*/*"))
    export(run.final, tmp_path / "export")
    assert not list((tmp_path / "export").rglob("*lora*"))
    losses, onward = run.series("val/loss"), train(tmp_path / "onward", spec, {"init_from": str(tmp_path / "export")})
    assert onward.series("val/loss")[0] == pytest.approx(losses[2], rel=1e-5) != losses[0]


@pytest.mark.parametrize("recipe", [{"optimizer": {"kind": "muon"}}, {"train": {"lora": {"rank": 4}}}])
def test_the_memory_estimate_knows_the_state_that_a_recipe_keeps(starter, recipe, tmp_path):
    spec = merge(
        starter("composer")["run.yaml"],
        {"train": {"micro_batch_size": 1}, "resources": {"processes_per_node": 1}},
        recipe,
    )
    with set_up(tmp_path, spec) as run:
        held = sum(shard.local.nbytes for shard in run.stepper.optimizer.state().values())
        gradients = 4 * run.started.trainable_parameters
    assert memory.estimate(resolved(spec), on_gpu=True).state == pytest.approx((held + gradients) / 1e9, rel=0.05)


def test_under_mup_muons_step_has_one_spectral_norm_at_any_width(starter, tmp_path):
    def step_at(width):
        sized = {"model": {"width": width, "depth": 1, "mup": True}, "optimizer": {"kind": "muon"}}
        with set_up(tmp_path / str(width), starter("world_model")["run.yaml"], sized) as run:
            matrix = next(one for name, one in run.replica.model.named_parameters() if name.endswith("proj.weight"))
            before, matrix.grad = matrix.detach().clone(), torch.randn_like(matrix)
            run.stepper.optimizer.update(0.1, 0, 1, 0, scale=1)
            return torch.linalg.matrix_norm(matrix.detach() - before, 2).item()

    assert step_at(128) == pytest.approx(step_at(32), rel=0.15)
