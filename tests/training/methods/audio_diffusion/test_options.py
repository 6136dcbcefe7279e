"""Every option changes the result, and a spec that would leave one idle is refused."""

from functools import cache

import pytest

from dalsegno import documents
from dalsegno.documents import flatten, merge
from dalsegno.errors import SpecError
from dalsegno.spec import resolve
from dalsegno.training.methods.audio_diffusion.options import Model, Objective
from support.audio_diffusion import SMALL
from support.training import train

AUGMENTATION = "objective.augmentation."
# Each case is a change, after whatever it needs in order to matter.
DENOISING = [
    "model.form=prefix",
    "model.prediction=rectified_flow",
    "model.width=24",
    "model.depth=2",
    "model.head_size=4",
    "model.mlp_ratio=1",
    "model.semantic.length=0 model.frames=10",
    "model.patch_frames=2",
    "model.context_frames=0",
    "model.infill_frames=4",
    "model.stem_frames=4",
    "model.share_context_projection=true",
    "model.freeze_pads=true",
    "model.semantic.length=0 model.codec.sample_rate=9000",
    "model.semantic.length=0 model.codec.hop=80",
    "model.codec.channels=6",
    "model.codec.n_fft=512",
    "model.codec.scale=0.2",
    "model.codec.components=4",
    "model.text.length=0",
    "model.semantic.length=0",
    f"{AUGMENTATION}semantic_replace=0.5 model.semantic.vocabulary=9",
    *(f"objective.time_draw={kind}" for kind in ("logit_normal", "truncated_logit_normal", "log_snr")),
    "objective.time_levels=3",
    "objective.times=[0.5]",
    *(f"{AUGMENTATION}{name}=0" for name in ("aligned_text", "context_noise", "context_drop", "self_infill")),
    *(f"{AUGMENTATION}{name}=0.9" for name in ("condition_dropout", "context_blank", "semantic_tail")),
    *(f"{AUGMENTATION}semantic_{name}=0.5" for name in ("drop", "thin", "replace")),
    f"{AUGMENTATION}context_noise_amplitude=3",
    f"{AUGMENTATION}context_blank=1 {AUGMENTATION}context_blank_share=0.9",
    f"{AUGMENTATION}semantic_thin=1 {AUGMENTATION}semantic_thin_to=3",
]
TUNING = [
    "objective.loss=dpo",
    "objective.loss=kto",
    "objective.beta=3",
    "objective.loss=dpo objective.label_smoothing=0.2",
    "objective.loss=kto objective.chosen_weight=2",
    "objective.loss=kto objective.rejected_weight=2",
    "objective.anchor=1",
    "objective.reference_free=true",
    "objective.swap_labels=true",
    "objective.time_levels=0",
    f"{AUGMENTATION}mean_input=0.5",
    "objective.loss=denoise,data.denoise_on=chosen data.denoise_on=both",
]
# test_parts.py has these, which need files of their own; the rate only has to agree with the length.
ELSEWHERE = {
    *(f"model.codec.{name}" for name in ("kind", "name", "subfolder")),
    *(f"model.semantic.{name}" for name in ("rate", "encoder", "centroids")),
    *(f"model.text.{name}" for name in ("tokenizer", "vocabulary")),
}


def changed(spec, assignments):
    spec = merge(spec)
    documents.assign(spec, [one for group in assignments for one in group.split(",")])
    return spec


@pytest.fixture(scope="module")
def losses(manifests, tuning, tmp_path_factory):
    specs = {"denoise": merge(SMALL, {"data": {"train": manifests["clips"]}}), "tune": tuning}

    @cache
    def run(stage, *assignments):
        spec = merge(changed(specs[stage], assignments), {"train": {"steps": 5, "micro_batches": 1}})
        return train(tmp_path_factory.mktemp("option"), spec).series("train/loss")

    return run


@pytest.mark.parametrize(("stage", "case"), [*(("denoise", c) for c in DENOISING), *(("tune", c) for c in TUNING)])
def test_the_option_changes_the_losses(losses, stage, case):
    *needed, change = case.split()
    assert losses(stage, *needed, change) != losses(stage, *needed)


def test_no_option_is_left_out_above():
    declared = flatten({"model": Model().model_dump(), "objective": Objective().model_dump()})
    assert set(declared) - {case.split()[-1].partition("=")[0] for case in DENOISING + TUNING} == ELSEWHERE


def resolving(*assignments):
    return resolve(changed({"method": "audio_diffusion", "data": {"train": "/data"}}, assignments))


@pytest.mark.parametrize(
    ("assignments", "field"),
    [
        ("objective.loss=dpo", "init_from"),
        ("objective.beta=2", "objective.beta"),
        ("init_from=/m objective.label_smoothing=0.1", "objective.label_smoothing"),
        ("init_from=/m objective.chosen_weight=2", "objective.chosen_weight"),
        ("init_from=/m data.denoise_on=both", "data.denoise_on"),
        (f"{AUGMENTATION}mean_input=1", f"{AUGMENTATION}mean_input"),
        ("objective.times=[0.5] objective.time_levels=4", "objective.times"),
        ("objective.times=[0]", "objective.times.0"),
        ("model.semantic.length=10", "model.semantic.length"),
        ("model.semantic.encoder=/e", "model.semantic.encoder"),
        ("model.text.vocabulary=100", "model.text.vocabulary"),
        ("model.width=40", "model.width"),
        ("model.patch_frames=3", "model.context_frames"),
        (f"{AUGMENTATION}semantic_thin_to=1", f"{AUGMENTATION}semantic_thin_to"),
        (f"{AUGMENTATION}semantic_thin_to=[]", f"{AUGMENTATION}semantic_thin_to"),
        (f"{AUGMENTATION}semantic_thin_to=[0]", f"{AUGMENTATION}semantic_thin_to"),
        ("model.infill_frames=999", "model.infill_frames"),
        ("model.codec.name=some/autoencoder", "model.codec.name"),
        ("model.codec.hop=1000", "model.codec.hop"),
        ("model.codec.kind=mimmi", "model.codec.kind"),
        ("model.codec.kind=vae:Mine", "model.codec.kind"),
        (f"code=sha256:{'0' * 64} model.codec.kind=vae:Mine model.codec.subfolder=a", "model.codec.subfolder"),
        ("model.codec.components=33", "model.codec.components"),
        ("preset=mimi_tiny model.codec.scale=2", "model.codec.scale"),
    ],
)
def test_a_mistake_is_named_by_its_field(assignments, field):
    with pytest.raises(SpecError) as caught:
        resolving(*assignments.split())
    assert [problem.field for problem in caught.value.problems] == [field]


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ("", ("denoise", None, 0, "denoising_error")),
        ("init_from=/m", ("ipo", 1, 12, "preference_accuracy")),
        ("init_from=/m objective.loss=dpo objective.times=[1]", ("dpo", 2500, 0, "preference_accuracy")),
        ("init_from=/m objective.loss=kto", ("kto", 1000, 12, "preference_accuracy")),
    ],
)
def test_defaults_follow_from_the_loss_and_resolve_again(assignments, expected):
    spec = resolving(*assignments.split()).spec
    assert (spec.objective.loss, spec.objective.beta, spec.objective.time_levels, spec.checkpoint.best_by) == expected
    assert resolve(spec.model_dump(mode="json")).spec == spec


def test_an_ema_that_outlasts_the_run_and_a_small_beta_are_warned_of():
    short = ("preset=large", "model.codec.name=a/b", "train.steps=20000", "init_from=/m", "objective.loss=dpo")
    assert [warning.field for warning in resolving(*short).warnings] == ["emas.1.decay"]
    assert "objective.beta" in [warning.field for warning in resolving(*short, "objective.beta=0.1").warnings]
