"""Where a voice comes from: samples in memory, another held-out clip, or a row of a Seed-TTS-eval list."""

import numpy as np
import pytest
import soundfile
import torch

from dalsegno.errors import DalSegnoError, DataError
from dalsegno.training.evaluation.scores import Results
from dalsegno.training.methods.tts.inference import Synthesizer
from dalsegno.training.methods.tts.synthetic import sing
from support.encoders import save_encoder
from support.training import evaluate, resolved, train

SHORT = {"max_seconds": 0.3, "steps": 2, "stop_threshold": 1.0}


@pytest.fixture(scope="module")
def synthesizer(released):
    method, network = released
    return method.inference(network)


def test_samples_in_memory_give_the_voice_that_their_file_gives(synthesizer, tmp_path):
    stereo = (np.stack([sing("aiu", 140, 22_050)] * 2, 1) * 20_000).astype(np.int16)
    soundfile.write(tmp_path / "voice.wav", stereo, 22_050)
    voices = (tmp_path / "voice.wav", (stereo, 22_050), soundfile.read(tmp_path / "voice.wav"), None)
    of_file, of_integers, of_floats, of_none = (synthesizer.speak("a", voice, **SHORT) for voice in voices)
    assert np.array_equal(of_file.samples, of_integers.samples) and np.array_equal(of_file.samples, of_floats.samples)
    assert not np.array_equal(of_file.samples, of_none.samples)
    as_torchaudio_gives = torch.from_numpy(stereo.T / 32768).float(), 22_050
    assert np.array_equal(of_file.samples, synthesizer.speak("a", as_torchaudio_gives, **SHORT).samples)
    assert synthesizer.speak("a", of_file, voice_text="a", **SHORT).samples.any()


@pytest.mark.parametrize(
    ("voice", "message"),
    [
        (np.ones(9000), r"with their rate in Hz: voice=\(samples, 16000\)"),
        ((np.ones((80, 900)), 8000), r"up to 8 channels, not float64 \[80, 900\]"),
        ((np.zeros(9000), 8000), "it is silent"),
        ((np.ones(16), 16), "a whole number of Hz from 1,000, not 16$"),
        ((np.ones(9000), 8000.5), r"a whole number of Hz from 1,000, not 8000\.5"),
    ],
)
def test_samples_that_are_no_voice_are_refused(synthesizer, voice, message):
    with pytest.raises(DalSegnoError, match=message):
        synthesizer.speak("a", voice)


def test_a_model_that_never_had_a_speaker_vector_is_given_none(synthesizer, monkeypatch):
    monkeypatch.setattr(
        synthesizer.network, "options", synthesizer.network.options.model_copy(update={"xvec_drop_rate": 1})
    )
    with_voice, without = (synthesizer.speak("a", voice, **SHORT) for voice in ((sing("ai", 140, 8000), 8000), None))
    assert np.array_equal(with_voice.samples, without.samples)


@pytest.fixture
def asked(monkeypatch):
    """The text, the voice's text and the voice's length, of each utterance that is generated."""
    calls, generate = [], Synthesizer.generate

    def noting(self, options, voice, rng):
        calls.append((options.text, options.voice_text, len(voice)))
        return generate(self, options.model_copy(update={"max_seconds": 0.2, "steps": 1}), voice, rng)

    monkeypatch.setattr(Synthesizer, "generate", noting)
    return calls


def write_verifier(folder):
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    WavLMForXVector(WavLMConfig(**sizes, conv_dim=[8] * 7, tdnn_dim=[8] * 5, xvector_output_dim=8)).save_pretrained(
        folder
    )
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def test_built_in_scorers_get_the_speech_with_its_text_and_its_recording(spec, asked, encoder, tmp_path):
    clap = str(encoder("clap"))
    scorers = [{"score": score, "encoder": clap} for score in ("text_audio_agreement", "frechet_audio_distance")]
    evaluation = {"when": "final", "data": spec["data"]["train"], "utterances": 2, "scorers": scorers}
    scores = train(tmp_path / "run", spec, {"evaluation": evaluation, "samples": {"count": 0}}).scores
    assert scores["text_audio_agreement"]["n"] == 2 and 0 < abs(scores["text_audio_agreement"]["value"]) <= 1
    assert scores["frechet_audio_distance"]["value"] > 0


def test_speech_goes_on_from_a_voice_clip_when_asked_and_from_those_of_a_seed_list(spec, asked, tmp_path):
    model = train(tmp_path / "run", spec).final

    def scored(name, **options):
        asked.clear()
        evaluation = {"when": "final", "data": spec["data"]["train"], "utterances": 2, **options}
        evaluate(tmp_path / name, resolved(spec, {"evaluation": evaluation, "samples": {"count": 0}}), model)
        return Results.read(tmp_path / name).scores

    scored("vector")
    assert [voice_text for _, voice_text, _ in asked] == [None, None]
    scored("continued", continuation=True)
    assert len(asked) == 2 and all(voice_text not in (None, text) for text, voice_text, _ in asked)

    (tmp_path / "wavs").mkdir()
    (tmp_path / "wavs" / "first.wav").write_bytes((tmp_path / "1.wav").read_bytes())
    (tmp_path / "meta.lst").write_text("first|ai|0.wav|oua\nhard|iaeou|3.wav|eeee, eeee\n")
    verifier = write_verifier(tmp_path / "verifier")
    scores = scored("listed", data=str(tmp_path / "meta.lst"), speaker_model=verifier)
    hard, first = sorted(asked)
    assert (first[:2], hard[:2]) == (("oua", "ai"), ("eeee, eeee", "iaeou")) and hard[2] > 2 * first[2]
    counts = {name: scores[name].n for name in ("flow_loss", "verifier_similarity", "real_verifier_similarity")}
    assert counts == {"flow_loss": 1, "verifier_similarity": 2, "real_verifier_similarity": 1}
    assert scores["verifier_similarity"].value != scores["speaker_similarity"].value

    (tmp_path / "hard.lst").write_text("hard|iaeou|3.wav|eeee\n")
    distance = {"score": "kernel_audio_distance", "encoder": str(save_encoder("whisper", tmp_path))}
    unrecorded = {"evaluation": {"data": str(tmp_path / "hard.lst"), "scorers": [distance]}}
    warnings = evaluate(tmp_path / "unrecorded", resolved(spec, unrecorded), model).warnings
    assert "kernel_audio_distance is left out, since nothing was generated that has a recording" in warnings[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a|ai|0.wav|oua|1.wav\nb|ai|0.wav|e\n", r"line 2: there is no recording at wavs/b\.wav"),
        ("a|ai|0.wav|oua|1.wav\nb|ai|0.wav|e|2.wav\nc|ai|0.wav\n", r"line 3: expected name\|voice text\|voice clip"),
        ("a|oua|0.wav\nb|e|1.wav\n", r"line 1: expected name\|voice text\|voice clip"),  # the paths are no transcripts
    ],
)
def test_a_seed_list_is_never_trained_on_with_the_wrong_audio(prepare, manifest, tmp_path, rows, message):
    manifest()
    (tmp_path / "meta.lst").write_text(rows)
    with pytest.raises(DataError, match=message):
        prepare({"data": {"train": str(tmp_path / "meta.lst")}})
