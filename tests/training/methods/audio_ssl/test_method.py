import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from dalsegno import DalSegnoError, load
from dalsegno.documents import merge
from dalsegno.training.checkpoints.inference import export
from dalsegno.training.data.corpus import Corpus
from dalsegno.training.methods.audio_ssl.model import PUBLISHED_STATISTICS
from support.cluster import QUICK
from support.reference import case_folder, rebuild_weights
from support.training import train


@pytest.fixture
def spec(starter):
    return merge(starter("audio_ssl")["run.yaml"], QUICK, {"train": {"steps": 2}, "optimizer": {"warmup_steps": 0}})


@pytest.fixture
def tracks(spec):
    return sorted((Path(spec["data"]["train"]).parent / "audio").iterdir())[::8]


def on(source, **options):
    return {"data": {"train": str(source), **options}}


def labels(run):
    return {one.id: one.facts["label"] for one in Corpus.read(run.final / "assets" / "index.jsonl.gz").examples()}


def write_shard(path, members):
    with tarfile.open(path, "w") as shard:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))


def test_a_folder_of_mixed_formats_trains_and_lists_the_one_bad_file(spec, tracks, tmp_path):
    for number, name in enumerate(["rock/a.WAV", "rock/deep/b c.flac", "jazz/d.ogg", "jazz/e.mp3"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "in" / name, soundfile.read(tracks[number])[0], 22_050)
    soundfile.write(tmp_path / "in" / "blip.wav", np.ones(20), 8000)
    (tmp_path / "in" / "broken.mp3").write_bytes(b"\0" * 100)
    run = train(tmp_path / "out", spec, on(tmp_path / "in", labels_from_folders=True))
    assert labels(run) == {
        "blip.wav": None,
        "rock/a.WAV": "rock",
        "rock/deep/b c.flac": "rock",
        "jazz/d.ogg": "jazz",
        "jazz/e.mp3": "jazz",
    }
    assert [one["file"] for one in run.data["skipped"]] == ["broken.mp3"]

    (tmp_path / "in" / "broken too.wav").touch()
    with pytest.raises(DalSegnoError, match=r"(?s)2 of 7 .* more than data.max_skipped_share.*broken too.wav"):
        train(tmp_path / "again", spec, on(tmp_path / "in"))


def test_shards_train_exactly_as_the_same_files_in_a_folder_do(spec, tracks, tmp_path):
    (tmp_path / "plain").mkdir()
    for number in (0, 1):
        members = {"../../stray.txt": b"no audio"} if number else {}
        for track in tracks[6 * number : 6 * number + 6]:
            shutil.copy(track, tmp_path / "plain")
            label = {".cls": b"7\n"} if number else {".json": json.dumps({"genre": "folk"}).encode()}
            members |= {
                track.stem + suffix: content for suffix, content in {".wav": track.read_bytes(), **label}.items()
            }
        write_shard(tmp_path / f"part-0{number}.tar", members)
    same = {"validation": str(tracks[0]), "label_column": "genre"}
    plain = train(tmp_path / "a", spec, {"data": {"train": [{"name": "x", "uri": str(tmp_path / "plain")}], **same}})
    sharded = train(
        tmp_path / "b", spec, {"data": {"train": [{"name": "x", "uri": f"{tmp_path}/part-{{00..01}}.tar"}], **same}}
    )
    assert sharded.series("train/loss") == plain.series("train/loss")
    assert set(labels(sharded).values()) == {"folk", "7", None}
    assert sharded.data["skipped"] == [
        {"file": "part-01.tar#../../stray", "reason": "it has no audio member, only .txt"}
    ]


def test_a_source_without_audio_or_with_one_file_is_refused_by_name(spec, tracks, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DalSegnoError, match=f"data.train: '{tmp_path}' does not exist, or holds no .wav"):
        train(tmp_path / "out", spec, on(tmp_path))
    with pytest.raises(DalSegnoError, match="one file cannot be split"):
        train(tmp_path / "out", spec, on(tracks[0]))


def test_the_split_is_by_file_and_the_same_for_every_seed(spec, tmp_path):
    first, second = (
        Corpus.read(train(tmp_path / str(n), spec, {"seed": n}).final / "assets" / "index.jsonl.gz") for n in (1, 2)
    )
    held_out, trained_on = ({one.id for one in splits[0].examples} for splits in (first.validation, first.train))
    assert (len(held_out), held_out & trained_on, first.fingerprint) == (24, set(), second.fingerprint)


def test_the_teacher_starts_as_the_student_and_follows_it(spec, tmp_path):
    saves = {"checkpoint": {"at_start": True, "every_steps": 1}, "objective": {"momentum": 0.5, "final_momentum": 1}}
    run = train(tmp_path, spec, saves)
    student, teacher = (f"{part}.blocks.0.attn.qkv.weight" for part in ("student", "teacher"))
    assert torch.equal(run.tensors(0)[teacher], run.tensors(0)[student])
    torch.testing.assert_close(run.tensors(2)[teacher], 0.75 * run.tensors(1)[teacher] + 0.25 * run.tensors(2)[student])


@pytest.mark.parametrize(
    "model",
    [
        {"swiglu": False},
        {"norm": "rms"},
        {"layer_scale": 0.1},
        {"drop_path": 0.6},
        {"drop_path_uniform": True, "drop_path": 0.4},
        {"normalize": False},
        {"predictor_width": 8},
        {"fmin": 300, "window": 400},
    ],
    ids=str,
)
def test_each_variant_changes_the_loss_and_survives_an_export(spec, tracks, tmp_path, model):
    run = train(tmp_path / "run", spec, {"model": model})
    assert run.series("train/loss") != train(tmp_path / "plain", spec).series("train/loss")
    export(run.final, tmp_path / "export")
    ours, theirs = (load(folder, device="cpu") for folder in (run.final, tmp_path / "export"))
    np.testing.assert_allclose(theirs.embed(tracks[0]).frames, ours.embed(tracks[0]).frames, atol=2e-4)
    assert ours.network.statistics != PUBLISHED_STATISTICS
    assert theirs.network.statistics == (PUBLISHED_STATISTICS if model.get("normalize", True) else (0, 1))


def test_a_release_starts_a_run_with_its_own_teacher_and_the_published_statistics(spec, tmp_path):
    release, weights = tmp_path / "release", rebuild_weights(case_folder("audio_ssl"))["model.safetensors"]
    (release / "checkpoint" / "step-0500000_loss-0.1").mkdir(parents=True)
    shutil.copyfile(case_folder("audio_ssl") / "args.json", release / "args.json")
    path = release / "checkpoint" / "step-0500000_loss-0.1" / "model.safetensors"
    save_file(weights, path)
    spec = spec | {"model": {}, "init_from": str(release), "checkpoint": {"at_start": True}}
    run = train(tmp_path / "a", spec)
    torch.testing.assert_close({name: run.tensors(0)[name] for name in weights}, weights, rtol=0, atol=0)
    assert load(run.final).network.statistics == PUBLISHED_STATISTICS

    del weights["teacher.norm.bias"]
    save_file(weights, path)
    with pytest.raises(DalSegnoError, match=r"init_from: the weights lack tensor 'teacher\.norm\.bias'"):
        train(tmp_path / "b", spec)
    config = (release / "args.json").read_text()
    (release / "args.json").write_text(config.replace('"frequency_first": false', '"frequency_first": true'))
    with pytest.raises(DalSegnoError, match="frequency_first"):
        load(release)


def test_long_audio_is_embedded_in_windows_of_the_training_length(spec, tracks, tmp_path):
    encoder, samples = load(train(tmp_path, spec).final), soundfile.read(tracks[0], dtype="float32")[0]
    window = 16 * 160
    whole = encoder.embed(samples[: 2 * window + 700])
    parts = [encoder.embed(samples[start:stop]).frames for start, stop in ((0, window), (window, 2 * window))]
    assert (whole.frames.shape, whole.clip.shape, encoder.frame_rate) == ((9, 4 * 16), (16,), 25)
    np.testing.assert_array_equal(whole.frames[:8], np.concatenate(parts))
    np.testing.assert_array_equal(encoder.embed(tracks[0]).clip, encoder.embed(samples).clip)
    assert np.isfinite(encoder.embed(samples[:10], sample_rate=8000).clip).all()
