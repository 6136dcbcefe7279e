"""Media as people have them, through each method that reads them."""

import copy
import io
import json
import shutil
import tarfile
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from symusic import Note, Score, Track

from dalsegno import media
from dalsegno.documents import merge
from dalsegno.errors import DataError
from dalsegno.storage.store import StoreUnavailable
from dalsegno.training.checkpoints.folders import INDEX
from dalsegno.training.codecs import coder
from dalsegno.training.data.corpus import Corpus
from dalsegno.training.data.files import Files
from dalsegno.training.data.prepared import PreparedCache
from dalsegno.training.data.sounds import open_sound
from dalsegno.training.launch.failures import describe
from dalsegno.training.media.audio import AudioError, open_audio
from dalsegno.training.media.audio_index import Survey
from dalsegno.training.media.audio_packets import find_links
from dalsegno.training.media.video import read_video, write_video
from dalsegno.training.methods.audio_ssl.data import Tracks
from support.audio_diffusion import SMALL, open_codec, write_rows
from support.data_jobs import batches, open_feed
from support.recordings import SMALLEST, video_folder
from support.sounds import awkward_sounds, spoilt_sounds
from support.training import train

SPECS = {"audio_ssl": {"method": "audio_ssl"}, "audio_diffusion": SMALL, "tts": {"method": "tts"}}
FORMS = {  # name: subtype, rate, channels
    "plain.wav": ("PCM_16", 16_000, 1),
    "LOUD NAME.WAV": ("PCM_U8", 8000, 1),
    "deep/er/24 bit.wav": ("PCM_24", 44_100, 2),
    "deep/32.Wav": ("PCM_32", 96_000, 6),
    "café/浮動.wav": ("FLOAT", 22_050, 2),
    "double.wav": ("DOUBLE", 11_025, 3),
    "telephone.wav": ("ULAW", 8000, 1),
    "a.FLAC": ("PCM_24", 48_000, 2),
    "a.aiff": ("PCM_16", 32_000, 1),
    "a.caf": ("PCM_16", 24_000, 2),
    "a.w64": ("PCM_16", 16_000, 1),
    "a.rf64": ("PCM_24", 16_000, 1),
    "a.au": ("PCM_16", 16_000, 1),
    "a.ogg": ("VORBIS", 44_100, 2),
    "a.mp3": ("MPEG_LAYER_III", 44_100, 2),
}


def tones(rate, seconds=1.0, channels=1):
    time = np.arange(round(rate * seconds)) / rate
    wave = sum(0.1 * np.sin(2 * np.pi * hertz * time) for hertz in (220, 570, 1310))
    return wave[:, None] * np.linspace(0, 2, channels + 2)[1:-1]  # whose mix is the wave


def opened(spec, source, tmp_path, **data):
    sides = dict.fromkeys(("train", "validation"), str(source))
    return open_feed(merge(spec, {"data": sides | {"max_skipped_share": 0.9} | data}), tmp_path / "node")


@pytest.fixture(autouse=True)
def _few_statistics(monkeypatch):
    monkeypatch.setattr("dalsegno.training.methods.audio_ssl.data.STATISTICS_CLIPS", 4)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """One sound in every form, a very short one, two that cannot be read, and strays."""
    folder = tmp_path_factory.mktemp("my sounds")
    for name, (subtype, rate, channels) in FORMS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, tones(rate, 1, channels), rate, subtype)
    soundfile.write(folder / "blip.wav", tones(44_100, 0.001), 44_100)
    (folder / "gone.wav").symlink_to(folder / "nowhere")
    (folder / "@eaDir").mkdir()
    for name in ("song.m4a", "._plain.wav", ".DS_Store", "Thumbs.db", "cover.jpg", "@eaDir/plain.wav"):
        (folder / name).write_bytes(b"\0\5\26\7" * 20)
    listed = [*FORMS, "blip.wav", "gone.wav", "song.m4a"]
    write_rows(folder / "metadata.jsonl", [{"audio": name.replace("/", "\\"), "text": "a"} for name in listed])
    return folder


@pytest.mark.parametrize("name", SPECS)
def test_every_form_of_audio_gives_the_same_sound_and_what_is_left_out_is_named(name, sounds, tmp_path):
    feed, method, corpus = opened(SPECS[name], sounds, tmp_path)
    examples = {example.id: example for example in corpus.train[0].examples}
    assert set(examples) == {*FORMS, "blip.wav"}
    reasons = {what.split()[0]: why for what, why in corpus.skipped}
    assert set(reasons) == {"gone.wav", "song.m4a"} and "not audio" in reasons["song.m4a"]

    def heard(example):
        if name == "audio_ssl":
            return Tracks(method.files, method.prepared, 8000).read(example, 2000, 4000)
        return np.exp(method.prepared.array(example, "mean" if name == "tts" else "audio")[20:40])

    plain = heard(examples["plain.wav"])
    for form in FORMS:
        assert np.linalg.norm(heard(examples[form]) - plain) < 0.1 * np.linalg.norm(plain), form
    steps = range(1, int(feed.steps_per_epoch) + 2)
    assert "blip.wav" in {item.example for step in steps for item in feed.list_step(step, decoded=False)}
    assert all(tensor.isfinite().all() for step in steps for tensor in batches(feed, step))


class Counting(io.BytesIO):
    count = 0

    def readinto(self, buffer):
        self.count += (size := super().readinto(buffer))
        return size

    def read(self, size=-1):
        self.count += len(content := super().read(size))
        return content


@pytest.mark.parametrize(
    ("form", "rate", "channels"),
    [("WAV", 8000, 1), ("FLAC", 8000, 1), ("OGG", 8000, 1), ("MP3", 8000, 1), ("MP3", 32_000, 2)],
)
def test_a_crop_of_a_long_file_reads_little_of_it_and_is_the_right_stretch(form, rate, channels):
    rng, seconds = np.random.default_rng(0), 60
    with soundfile.SoundFile(stream := Counting(), "w", rate, channels, format=form) as file:
        for _ in range(seconds):
            file.write(rng.normal(0, 0.1, (rate, channels)))
    stream.seek(0)
    with open_audio(stream) as audio:
        whole, survey = audio.read(rate), audio.survey()
    for start in (0, 12_345, len(whole) * 9 // 10, len(whole) - 1000):
        stream.seek(0)
        stream.count = 0
        with open_audio(stream, survey) as audio:
            crop = audio.read(rate, start, 1000)
        assert stream.count < len(stream.getvalue()) / 5
        np.testing.assert_allclose(crop, whole[start : start + 1000], atol=1e-4)


def test_an_mp3_in_a_shard_keeps_its_survey_in_the_index(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.mp3", tones(16_000, 3), 16_000)
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(tmp_path / "a.mp3", "./a.mp3")
    _, method, corpus = opened(SPECS["audio_ssl"], tmp_path / "a.tar", tmp_path)
    [track] = corpus.train[0].examples
    monkeypatch.delattr("dalsegno.training.media.audio.find_links")
    crop = Tracks(method.files, method.prepared, 16_000).read(track, 20_000, 4000)
    np.testing.assert_allclose(crop, tones(16_000, 3)[20_000:24_000, 0], atol=0.02)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("awkward"), awkward_sounds() | spoilt_sounds()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    write_rows(folder / "metadata.jsonl", [{"audio": name, "text": "a"} for name in files])
    return folder, [name for name in files if name not in ("nan.wav", "huge.wav")]


@pytest.mark.parametrize("name", SPECS)
def test_awkward_audio_is_used_whole_and_spoilt_audio_is_skipped_by_name(name, awkward, tmp_path):
    folder, usable = awkward
    feed, method, corpus = opened(SPECS[name], folder, tmp_path)
    seconds = {example.id: example.facts["seconds"] for example in corpus.train[0].examples}
    assert seconds == pytest.approx(dict.fromkeys(usable, 2.048 + 0.05), abs=0.0501)  # some cannot note their padding
    assert {seconds[file] for file in usable if not file.endswith((".mp3", ".aac"))} == {2.048}
    assert {what.split()[0]: why[-9:] for what, why in corpus.skipped} == dict.fromkeys(spoilt_sounds(), "at 1.50 s")
    for example in corpus.train[0].examples:
        with open_sound(method.files, method.prepared, example) as audio:
            assert audio.read(16_000, 16_000, 16_000).std() == pytest.approx(0.18, abs=0.02), example.id
    assert all(tensor.isfinite().all() for step in (1, 2) for tensor in batches(feed, step))


def test_users_readers_and_those_of_inference_read_awkward_audio_too(awkward):
    (folder, usable), codec = awkward, open_codec()
    for name in usable:
        assert 2.048 <= media.audio_seconds(folder / name) < 2.15
        assert media.read_audio(folder / name, 8000, 1, 1).std() == pytest.approx(0.18, abs=0.02), name
        frames = len(codec.read(folder / name))
        assert frames * codec.codec.hop / codec.codec.sample_rate == pytest.approx(2.1, abs=0.07), name
    for name in spoilt_sounds():
        assert np.abs(media.read_audio(folder / name, 8000)).max() < 1
        with pytest.raises(AudioError, match=r"at 1\.50 s"):
            codec.read(folder / name)


def test_a_track_that_0_1_0_pinned_keeps_its_length_and_gives_its_crops(awkward, tmp_path):
    """That release kept libsndfile's length, and for a long MP3 landmarks of another kind."""
    _, method, corpus = opened(SPECS["audio_ssl"], awkward[0], tmp_path)
    tracks = Tracks(method.files, method.prepared, 16_000)
    new = next(example for example in corpus.examples() if example.id == "cover.mp3")
    old = replace(
        new, facts={"seconds": 39.5, "member": None, "label": None, "landmarks": [0, 576, [300_035, 317_315]]}
    )
    assert tracks.samples(old) == 632_000
    np.testing.assert_array_equal(tracks.read(old, 20_000, 30_000), tracks.read(new, 20_000, 30_000))


def test_a_run_resumes_when_its_files_are_now_read_otherwise_or_refused(awkward, tmp_path, monkeypatch, capsys):
    for name in ("loud start.mp3", "nan.wav", "12 bits.flac", "20 bits.flac"):
        (folder := tmp_path / ("held out" if name[0] == "2" else "in")).mkdir(exist_ok=True)
        shutil.copy(awkward[0] / name, folder)
    data = {"train": str(tmp_path / "in"), "validation": str(tmp_path / "held out")}
    spec = merge(
        SMALL, {"data": data, "train": {"steps": 6}, "checkpoint": {"every_steps": 1}, "evaluation": {"when": "never"}}
    )

    def misread(stream):  # as by a release that believed a header, and did not look for NaN
        links = find_links(stream)
        return Survey(
            tuple(link._replace(frames=link.frames * (3 if link.container == "mp3" else 1)) for link in links)
        )

    with monkeypatch.context() as earlier:
        earlier.setattr("dalsegno.training.media.audio._examine", misread)
        earlier.setattr("dalsegno.training.data.prepared.FORMAT", 0)
        paused = train(
            tmp_path / "run", spec, stop_requested=lambda: any(tmp_path.glob("run/checkpoints/step-*"))
        ).final
    before = {example.id: example.facts["seconds"] for example in Corpus.read(paused / "assets" / INDEX).examples()}
    assert before["loud start.mp3"] > 6 and "nan.wav" in before

    run = train(tmp_path / "run", spec)
    told = "".join(capsys.readouterr())
    assert "it reads otherwise: loud start.mp3; it skips: nan.wav (it holds samples that are not finite" in told
    after = {example.id: example.facts["seconds"] for example in Corpus.read(run.final / "assets" / INDEX).examples()}
    assert after == pytest.approx(dict.fromkeys(set(before) - {"nan.wav"}, 2.1), abs=0.06)
    assert np.isfinite(run.series("train/loss")[6])


@pytest.mark.parametrize("error", [UnicodeError("odd"), DataError("odd"), MemoryError("odd"), StoreUnavailable("odd")])
@pytest.mark.parametrize("method", ["audio_ssl", "composer", "world_model"])
def test_any_exception_from_an_entry_names_it_and_keeps_its_kind(method, error, tmp_path, monkeypatch):
    video_folder(tmp_path / "in", [6])
    (tmp_path / "in" / "take 7.mid").touch()
    name = "take 7.mid" if method == "composer" else next(tmp_path.glob("in/*.mkv")).name

    def fail(*_):
        raise copy.copy(error)

    monkeypatch.setattr(PreparedCache, "_make", fail)
    with pytest.raises(type(error)) as caught:
        opened(SMALLEST if method == "world_model" else {"method": method}, tmp_path / "in", tmp_path)
    failed = describe(caught.value, 0)
    assert name in failed.message and failed.cause == describe(error, 0).cause


def test_a_long_file_is_encoded_in_parts_that_join_without_a_seam(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, (99_999, 2)), 11_025)
    codec = open_codec()
    whole = codec.read(tmp_path / "a.wav")
    monkeypatch.setattr(coder, "READ_FRAMES", 100)
    np.testing.assert_allclose(codec.read(tmp_path / "a.wav"), whole, atol=1e-3)


def test_tts_skips_a_very_long_clip(tmp_path):
    soundfile.write(tmp_path / "hour.flac", np.zeros(3600 * 1000), 1000)
    soundfile.write(tmp_path / "a.wav", tones(16_000), 16_000)
    write_rows(tmp_path / "metadata.jsonl", [{"audio": name, "text": "a"} for name in ("a.wav", "hour.flac")])
    assert opened(SPECS["tts"], tmp_path, tmp_path)[2].skipped[0][1] == "it lasts 3600 s; split it into utterances"


def test_composer_takes_midi_under_any_name_and_in_windows_wrapper(tmp_path):
    score = Score(480)
    score.tracks.append(Track(notes=[Note(240 * n, 240, 60 + n % 12, 80) for n in range(40)]))
    content = score.dumps_midi()
    wrapped = b"RIFF" + (len(content) + 12).to_bytes(4, "little") + b"RMIDdata" + len(content).to_bytes(4, "little")
    (folder := tmp_path / "in" / "Études, op. 10").mkdir(parents=True)
    for name, raw in {"No 1.MID": content, "b.Midi": content, "c.rmi": wrapped + content, "._b.mid": b"\0\5"}.items():
        (folder / name).write_bytes(raw)
    _, _, corpus = opened({"method": "composer"}, tmp_path / "in", tmp_path)
    pieces = corpus.train[0].examples
    assert (len(pieces), len({piece.group for piece in pieces}), corpus.skipped) == (3, 1, [])


def write_timed(path, milliseconds, encoder):
    """Frame n has the brightness 10 n, and the file states 30 frames a second whatever it has."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, 30, width=16, height=16, pix_fmt="yuv420p")
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for number, time in enumerate(milliseconds):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 10 * number, np.uint8), format="rgb24")
            frame.pts, frame.time_base = int(time), stream.codec_context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize(("name", "encoder"), [("My Take.MP4", "libx264"), ("a.mkv", "ffv1"), ("a.webm", "libvpx-vp9")])
def test_video_of_variable_rate_keeps_each_frame_with_its_action_at_its_usual_rate(name, encoder, tmp_path, capsys):
    (folder := tmp_path / "arm" / "day 1").mkdir(parents=True)
    write_timed(folder / name, np.cumsum([0, 10, 10, 30, *[250] * 8, 900, *[250] * 7]), encoder)
    (folder / name).with_suffix(".CSV").write_text("x\n" + "\n".join(map(str, range(20))))
    (folder / f"._{name}").write_bytes(b"\0\5\26\7")
    feed, method, _ = opened(SMALLEST, tmp_path / "arm", tmp_path)
    [dataset] = feed.training_sets
    assert (dataset.domain.hz, dataset.domain.stride) == (4, 2)
    assert "10 to 900 ms apart" in capsys.readouterr().out
    latents, actions = dataset.read([dataset.window(9)])
    brightness = (method.layout.pixels.restore(latents[0]).mean((1, 2, 3)) + 1) * 127.5
    np.testing.assert_allclose(brightness, 10 * actions[0, :, 0], atol=4)


@pytest.mark.parametrize("rate", [24, 30_000 / 1001, 60, 240])
def test_video_of_constant_rate_has_the_rate_that_it_states(rate, tmp_path):
    write_video(tmp_path / "a.mkv", np.zeros((9, 4, 4, 3), np.uint8), rate)
    assert read_video(tmp_path / "a.mkv", (4, 4)).rate == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize(
    ("suffix", "encoder"),
    [
        (".avi", "mpeg4"),
        (".mov", "libx264"),
        (".mpg", "mpeg2video"),
        (".mts", "libx264"),
        (".wmv", "wmv2"),
        (".ogv", "libvpx"),
    ],
)
def test_older_containers_are_read(suffix, encoder, tmp_path):
    with av.open(str(tmp_path / f"a{suffix}"), "w") as container:
        stream = container.add_stream(encoder, 25, width=32, height=32, pix_fmt="yuv420p")
        for frame in np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    with (files := Files(None, tmp_path, 1)).open(files.stat(f"{tmp_path}/a{suffix}")) as stream:
        video = read_video(stream, (8, 8))
    assert (len(video.frames), video.rate) == (12, 25)


def test_metadata_keys_may_be_in_any_letter_case(tmp_path):
    video_folder(tmp_path / "arm")
    (tmp_path / "arm" / "metadata.json").write_text(json.dumps({"Hz": 4, "Name": "cafe\u0301"}), "utf-16")
    [dataset] = opened(SMALLEST, tmp_path / "arm", tmp_path)[0].training_sets
    assert (dataset.name, dataset.domain.hz) == ("café", 4)
