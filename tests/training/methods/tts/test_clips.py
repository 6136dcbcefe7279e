import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import decoders, pre_tokenizers

from dalsegno.training.data.corpus import Example, Split
from dalsegno.training.data.entries import Entry
from dalsegno.training.media.audio import write_audio
from dalsegno.training.methods.tts.codecs import MelCodec, ReleasedCodec
from dalsegno.training.methods.tts.data import Clips
from dalsegno.training.methods.tts.synthetic import RATE, sing
from dalsegno.training.methods.tts.tokens import Vocabulary
from dalsegno.training.methods.tts.waveforms import trim
from support.training import resolved

BYTES = Vocabulary.of_bytes()


def test_bad_rows_are_skipped_and_named_by_line(prepare, manifest, tmp_path):
    write_audio(tmp_path / "silent.wav", np.full(RATE, 0.01), RATE)
    write_audio(tmp_path / "long.wav", sing("a" * 20, 110), RATE)
    (tmp_path / "broken.wav").write_text("not audio")
    rows = [
        ({"audio": "gone.wav", "text": "a"}, "does not exist"),
        ({"text": "a"}, "names no audio file"),
        ({"audio": "broken.wav", "text": "a"}, "cannot be decoded"),
        ({"audio": "silent.wav", "text": "a"}, "it is silent"),
        ({"audio": "long.wav", "text": "a"}, "exceed train.micro_batch_seconds (3)"),
        ({"audio": "0.wav", "text": "a" * 100}, "exceed train.micro_batch_tokens (90)"),
        ({"audio": "0.wav", "text": "  "}, "has no text"),
        ({"audio": "0.wav", "text": ["a"]}, "should be a string"),
        ({"audio": "0.wav", "text": "\ud800"}, "U+D800"),
        ({"audio": "0.wav", "text": "a\0"}, "U+0000"),
        ({"audio": "0.wav", "text": "a<|audio_gen_span|>"}, "the model's own token"),
    ]
    budgets = {"micro_batch_seconds": 3, "micro_batch_tokens": 90}
    _, [split], skipped = prepare({"data": {"train": manifest(*(row for row, _ in rows))}, "train": budgets})
    assert len(split.examples) == 6
    for line, ((_, reason), (what, why)) in enumerate(zip(rows, skipped.items(), strict=True), start=7):
        assert what.endswith(f"(clips.jsonl, line {line})")
        assert reason in why


def test_a_clip_is_encoded_once_for_all_layouts_and_budgets(prepare, manifest, monkeypatch):
    calls, encode = [], MelCodec.encode
    monkeypatch.setattr(MelCodec, "encode", lambda *given: calls.append(1) or encode(*given))
    uri = manifest({"audio": "0.wav", "text": "many more tokens than patches"})
    _, [basic], _ = prepare({"data": {"train": uri}})
    calls.clear()
    _, [interleaved], skipped = prepare(
        {"data": {"train": {"uri": uri, "layout": "interleave"}}, "train": {"micro_batch_seconds": 1.2}}
    )
    assert not calls
    assert (len(basic.examples), len(interleaved.examples)) == (7, 5)
    assert "micro_batch_seconds" in skipped["3.wav (clips.jsonl, line 4)"]
    assert "a patch for each of its 29 tokens" in skipped["0.wav~2 (clips.jsonl, line 7)"]


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (22_051, 1), (96_000, 6)])
def test_any_rate_and_channel_count_gives_the_same_latents(prepare, manifest, tmp_path, rate, channels):
    weights = np.linspace(0.5, 1.5, channels) if channels > 1 else np.ones(1)
    write_audio(tmp_path / "other.flac", sing("ai", 110, rate)[:, None] * weights, rate)
    method, [split], _ = prepare({"data": {"train": manifest({"audio": "other.flac", "text": "ai"}, clips=1)}})
    ours, converted = (method.prepared.array(clip, "mean") for clip in split.examples)
    assert np.abs(ours - converted).mean() < 0.02 * ours.std()


@pytest.mark.parametrize("text", ["Grüße, żółć", "你好。", "مرحبا بالعالم", "नमस्ते", "🎵 42", '"a"\u2028\\n'])
def test_text_in_any_script_survives(prepare, manifest, text):
    method, [split], _ = prepare({"data": {"train": manifest({"audio": "0.wav", "text": text}, clips=0)}})
    tokens = method.prepared.array(split.examples[0], "text").tolist()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    assert decoders.ByteLevel().decode([alphabet[token] for token in tokens]) == text


@given(
    sizes=st.lists(st.tuples(st.integers(1, 25), st.integers(1, 35)), min_size=1, max_size=60),
    pool=st.integers(1, 40),
    most=st.integers(1, 8),
)
def test_a_plan_has_each_clip_once_and_keeps_every_budget(sizes, pool, most):
    budgets = {"micro_batch_seconds": 2, "micro_batch_tokens": 60, "micro_batch_size": most, "sorting_pool": pool}
    sizes = np.array([(patches, patches + text) for patches, text in sizes])
    order = np.random.default_rng(0).permutation(len(sizes))
    plan = dataset(sizes.tolist(), budgets).plan(order)
    assert sorted(item for batch in plan for item in batch) == list(range(len(sizes)))
    for batch in plan:
        patches, tokens = len(batch) * sizes[batch].max(0)
        assert len(batch) <= most and patches <= 25 and tokens <= 60


def test_batches_are_full_little_padded_and_in_no_order_of_length():
    patches = np.random.default_rng(0).integers(5, 50, 400)
    clips = dataset([(n, n + 5) for n in patches.tolist()], {"micro_batch_seconds": 16, "micro_batch_size": 64})
    plan = clips.plan(np.arange(400))
    longest = [patches[batch].max() for batch in plan]
    assert patches.sum() > 0.9 * sum(len(batch) * n for batch, n in zip(plan, longest, strict=True))
    assert patches.sum() > 0.75 * 200 * len(plan)
    assert 0.3 < np.mean(np.diff(longest) > 0) < 0.7


def dataset(sizes, train):
    spec = resolved({"method": "tts", "data": {"train": "/clips.jsonl"}, "train": train})
    clips = [Example(Entry("", {}), "", "", {"patches": patches, "tokens": tokens}, True) for patches, tokens in sizes]
    return Clips(spec, None, BYTES, None, Split("clips", clips), None)


def test_drop_rates_apply_in_training_and_never_in_validation(prepare, manifest):
    method, splits, _ = prepare({"data": {"train": manifest()}, "model": {"cfg_droprate": 0.7, "xvec_drop_rate": 0.2}})
    [clips], rng = method.datasets(splits, training=True), np.random.default_rng(0)
    for training, expected in ((True, [0.3, 0.8]), (False, [1, 1])):
        draws = [clips.draw(clips.examples[0], rng, training) for _ in range(300)]
        kept = np.mean([(one.keeps_text, one.keeps_speaker) for one in draws], 0)
        assert kept == pytest.approx(expected, abs=0.07 * training)


def test_a_long_clip_has_speaker_vectors_of_several_windows(release, released):
    method, _ = released
    config = {"campplus_embedding_size": method.codec.speaker_dim, "xvec_max_audio_seconds": 0.3}
    codec = ReleasedCodec(method.spec.model, config, release, method.device)
    samples = sing("aiu", 110, method.spec.model.sample_rate).astype(np.float32)
    assert len(np.unique(codec.training_speakers(samples), axis=0)) == 8
    assert np.array_equal(codec.speaker(samples), codec.speaker(samples[: -len(samples) // 4]))


def test_the_mel_codec_gives_back_a_sound_with_the_same_spectrum():
    codec = MelCodec(16_000, 320, 64)
    latents = codec.encode(sing("aiou", 110).astype(np.float32)).mean
    assert np.abs(codec.encode(codec.decode(latents)).mean - latents).mean() < 0.15 * latents.std()


def test_a_voice_clip_loses_the_silence_at_its_ends():
    sound = sing("aiu", 110)
    assert 0 <= len(trim(np.pad(sound, RATE))) - len(sound) <= 2048 + 512
