import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from dalsegno import load
from dalsegno.errors import DataError, SpecError
from dalsegno.spec import resolve
from dalsegno.training.checkpoints.inference import export, open_model
from support.recordings import SMALLEST, hma_folder, mixture_file
from support.reference import case_folder, rebuild_weights
from support.training import resolved, train

SOMEWHERE = {"method": "world_model", "data": {"train": "/data"}}
CASE = case_folder("world_model")
CONFIG = json.loads((CASE / "config.json").read_text())
INHERITING = {key: value for key, value in SMALLEST.items() if key != "model"}


@pytest.mark.parametrize(("micro_batches", "scale"), [(2, 1), (16, 2), (256, 8)])
def test_the_rate_scales_with_the_batch_once_and_says_so(micro_batches, scale):
    batch = {"micro_batches": micro_batches, "micro_batch_size": 8}
    spec, warnings = resolve(SOMEWHERE | {"optimizer": {"base_lr": 1e-4}, "train": batch})
    assert spec.optimizer.lr == pytest.approx(1e-4 * scale)
    assert f"{scale} times optimizer.base_lr" in dict(warnings)["optimizer.lr"]
    assert resolve(spec.model_dump(mode="json")).spec == spec


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model.prompt_frames", 12),
        ("model.width", 30),
        ("data.folder_template", "{domain}_{shard}"),
        ("data.folder_template", "all"),
        ("optimizer.warm_start_factor", 0.1),
    ],
)
def test_a_mistake_is_refused_by_field(field, value):
    section, key = field.split(".")
    with pytest.raises(SpecError) as refusal:
        resolved(SOMEWHERE, {section: {key: value}})
    assert [problem.field for problem in refusal.value.problems] == [field]


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_ranks_that_hold_different_domains_get_the_gradients_of_one_process(tmp_path, parallel):
    """With three domains in two slots, the ranks differ in every step, and one domain is idle on both."""
    for name, width in (("a", 1), ("b", 2), ("c", 2)):
        hma_folder(tmp_path / name, width=width)
    spec = {
        "data": {"train": mixture_file(tmp_path, "a, b, c")},
        "train": {"steps": 6, "micro_batches": 2, "parallel": parallel},
        # Adam's mean is then the last gradient.
        "optimizer": {"betas": [0, 0.9], "eps": 1e-4, "clip_norm": None, "schedule": "constant", "lr": 1e-3},
    }
    alone, spread = (train(tmp_path / f"on{ranks}", SMALLEST, spec, ranks=ranks) for ranks in (1, 2))
    assert sorted(len(alone.series(f"train/loss/{name}")) for name in "abc") == [4, 4, 4]
    ours, theirs = spread.tensors(), alone.tensors()
    for name in (name for name in theirs if name.startswith("adamw/mean/")):
        torch.testing.assert_close(ours[name], theirs[name], rtol=0, atol=1e-3 * theirs[name].abs().max().item())
    assert sorted(bool(ours[f"adamw/mean/domains.{n}.stem.0.weight"].any()) for n in range(3)) == [False, True, True]


@pytest.mark.slow
def test_one_batch_can_be_overfitted(tmp_path):
    folder = hma_folder(tmp_path / "arm")
    spec = {
        "data": {"train": folder, "overfit_one_batch": True},
        "model": {"width": 32, "head_width": 64, "depth": 1, "mup": False},
        "optimizer": {"lr": 1e-2},
        "train": {"steps": 120, "micro_batches": 1},
    }
    run = train(tmp_path / "run", SMALLEST, spec)
    errors = list(run.series("train/squared_error").values())
    assert sum(errors[-10:]) / 10 < 0.2 * errors[0]
    assert run.series("val/squared_error")[120] > 0.8 * run.series("val/squared_error")[0]


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "release"
    folder.mkdir()
    shutil.copyfile(CASE / "config.json", folder / "config.json")
    save_file(rebuild_weights(CASE)["model.safetensors"], folder / "model.safetensors")
    return folder


def known_and_new(folder, **changes):
    """Data of the release's last domain, and of one that it has not seen."""
    side, width = round(CONFIG["S"] ** 0.5), len(CONFIG["action_stats"][-1][0])
    sizes = {"lengths": [60] * 3, "shape": (side, side, CONFIG["vae_embed_dim"])}
    known = {"width": width, "hz": 2 * CONFIG["d_actions"][-1] // width}
    hma_folder(folder / CONFIG["action_domains"][-1], **sizes | known | changes)
    hma_folder(folder / "newcomer", **sizes, width=5)
    return {"data": {"train": mixture_file(folder, f"{CONFIG['action_domains'][-1]}, newcomer")}}


def test_a_release_takes_a_new_domain_and_its_own_weights_learn_at_the_lower_rate(tmp_path, release):
    spec = {
        "init_from": str(release),
        "optimizer": {"lr": 1e-2, "warm_start_factor": 0.1, "weight_decay": 0, "schedule": "constant"},
        "train": {"steps": 1},
        "checkpoint": {"at_start": True},
    }
    run = train(tmp_path / "run", INHERITING, known_and_new(tmp_path), spec)
    before, after, theirs = run.tensors(0), run.tensors(1), open_model(release)
    torch.testing.assert_close({name: before[name] for name in theirs.weights}, dict(theirs.weights), rtol=0, atol=0)
    new = len(CONFIG["action_domains"])
    # Adam's first update moves a weight by the rate.
    rates = {f"domains.{new}.stem.3.bias": 1e-2, f"domains.{new - 1}.stem.3.bias": 1e-3, "head.output.bias": 1e-3}
    assert {name: (after[name] - before[name]).abs().max().item() for name in rates} == pytest.approx(rates, rel=0.01)

    export(run.final, tmp_path / "export")
    config = json.loads((tmp_path / "export" / "config.json").read_text())
    assert config["action_domains"] == [*CONFIG["action_domains"], "newcomer"]
    assert config["action_stats"][:-1] == CONFIG["action_stats"]
    exported = load_file(tmp_path / "export" / "model.safetensors")
    assert torch.equal(exported["action_mlp.newcomer.model.3.bias"], after[f"domains.{new}.stem.3.bias"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hz": 14}, "has a stride of 7, but the domain '.*' of init_from has"),
        ({"width": 9}, "its actions are 9 wide, but the domain '.*' of init_from takes"),
        ({"shape": (2, 2, 1)}, "its latents are 2×2×1, but those of init_from are"),
    ],
)
def test_data_that_contradicts_the_release_is_refused(tmp_path, release, changes, message):
    with pytest.raises(DataError, match=message):
        train(tmp_path / "run", INHERITING, known_and_new(tmp_path, **changes), {"init_from": str(release)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Diffusion": False}, "discrete model"),
        ({"action_network": "cross_attention"}, "would not carry over"),
        ({"num_layers": CONFIG["num_layers"] + 1}, "lacks tensor 'decoder.layers"),
        ({"num_layers": CONFIG["num_layers"] - 1}, "has the unknown tensor 'decoder.layers"),
    ],
)
def test_a_release_that_cannot_be_followed_is_refused(release, changes, message):
    (release / "config.json").write_text(json.dumps(CONFIG | changes))
    with pytest.raises(DataError, match=message):
        load(release)


@pytest.mark.parametrize(
    ("model", "is_theirs"),
    [
        ({"action_network": "concat+mlp", "qk_norm": True}, True),
        ({"action_network": "modulate", "mlp_bias": True}, True),
        ({"action_network": "cross_attention"}, False),
        ({"action_network": "none"}, False),
        ({"prediction": "clean"}, False),
    ],
    ids=str,
)
def test_an_export_is_in_the_makers_format_where_that_can_express_it(tmp_path, model, is_theirs):
    data = {"data": {"train": hma_folder(tmp_path / "arm", shape=(4, 4, 12), encoder_type="pixels")}}
    run = train(tmp_path / "run", SMALLEST, data, {"model": {"prediction": "noise", "noise_scale": 1, **model}})
    export(run.final, tmp_path / "export")
    assert (tmp_path / "export" / "config.json").exists() == is_theirs
    prompt, actions = torch.randint(256, (1, 8, 8, 3), dtype=torch.uint8).numpy(), torch.randn(3, 2).numpy()
    kept, exported = (
        load(folder, device="cpu").generate(prompt, actions) for folder in (run.final, tmp_path / "export")
    )
    assert (kept == exported).all()
