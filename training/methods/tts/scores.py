"""Losses with their controls, and checks on generated speech, which can be noise or endless while the losses fall."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ...data.files import Files
from ...encoders.audio import AudioEncoder, cosine
from ...engine.feed import map_tensors
from ...evaluation.scores import Gallery, Report
from ...media.audio import write_audio
from ...seeds import generator
from .data import Clips, Utterance, collate, text_of
from .inference import Synthesizer
from .objective import flow_losses, predict, stop_losses
from .prompts import Prompt, Said, in_turn
from .recognition import Recognizer
from .spec import Spec

DRAWS = 4  # for each clip: one time from each quarter of the flow


def render(
    spec: Spec, synthesizer: Synthesizer, files: Files, sources: Sequence[Clips], gallery: Gallery, numbers: range
) -> None:
    for number, prompt in enumerate(in_turn(sources)[: numbers.stop]):
        if number in numbers:
            said = prompt.say(synthesizer, files, spec.evaluation.continuation, generator("speech", prompt.clip.id))
            path = gallery.sample(f"speech-{number + 1}.wav", said.caption, text_of(prompt.clip))
            write_audio(path, said.samples, synthesizer.sample_rate)


class Scorer:
    def __init__(self, spec: Spec, synthesizer: Synthesizer, files: Files, report: Report) -> None:
        self._spec, self._synthesizer, self._files, self._report = spec, synthesizer, files, report
        self._device = synthesizer.network.mean.device
        self._by_source = False
        evaluation = spec.evaluation
        self._recognizer = self._verifier = None
        if whisper := evaluation.recognizer_encoder:
            self._recognizer = Recognizer(whisper, evaluation.language, self._device, evaluation.numbers == "digits")
        if verifier := evaluation.speaker_encoder:
            self._verifier = AudioEncoder(verifier, self._device)

    def evaluate(self, sources: Sequence[Clips]) -> None:
        self._by_source = len(sources) > 1
        for number, prompt in self._report.share(enumerate(in_turn(sources))):
            if prompt.is_recorded:
                self._losses(prompt)
            is_scored, is_kept = number < self._spec.evaluation.utterances, number < self._spec.samples.count
            if is_scored or is_kept:
                self._speech(prompt, is_scored, f"{number + 1}.wav" if is_kept else None)

    def _add(self, prompt: Prompt, score: str, value: float, weight: float = 1.0) -> None:
        for name in (score, f"{score}/{prompt.source.name}") if self._by_source else (score,):
            # A recording that two sources list is one file to the intervals.
            self._report.add(name, value, example=prompt.name, file=prompt.recording, weight=weight)

    def _losses(self, prompt: Prompt) -> None:
        source, clip, other = prompt
        rng, patches, layout = generator("losses", clip.id), clip.facts["patches"], clip.facts["layout"]
        drawn = [source.draw(clip, rng, training=False) for _ in range(DRAWS)]
        drawn = [one._replace(t=(number + one.t) / DRAWS) for number, one in enumerate(drawn)]
        flow, of_zero, stop = self._measure(drawn)
        self._add(prompt, "flow_loss", flow, patches)
        self._add(prompt, "flow_loss_of_zero", of_zero, patches)
        if other:
            wrong = source.text(other)[: patches if layout == "interleave" else None]
            tokens = self._synthesizer.vocabulary.lay_out(layout, wrong, patches)
            misled, _, _ = self._measure([one._replace(tokens=tokens) for one in drawn])
            self._add(prompt, "text_advantage", misled - flow, patches)
        self._add(prompt, "stop_loss", stop)

    def _measure(self, draws: Sequence[Utterance]) -> list[float]:
        """The mean flow loss, that of predicting zero, and the stop loss."""
        batch = map_tensors(collate(draws, self._synthesizer.vocabulary), lambda tensor: tensor.to(self._device))
        velocity, target, stop_logits = predict(self._synthesizer.network, batch)
        flows = [flow_losses(guess, target, batch.patches) / batch.patches for guess in (velocity, 0 * target)]
        return torch.stack([*flows, stop_losses(stop_logits, batch.patches)]).mean(1).tolist()

    def _speech(self, prompt: Prompt, is_scored: bool, sample: str | None) -> None:
        rate, clip, rng = self._spec.model.sample_rate, prompt.clip, generator("speech", prompt.clip.id)
        said = prompt.say(self._synthesizer, self._files, self._spec.evaluation.continuation, rng)
        if is_scored:
            self._judge(prompt, said)

        recognizer = self._recognizer if is_scored else None
        if not (recognizer or sample):
            return
        sounds = [("speech", "word_error_rate", said.samples, said.caption)]
        if prompt.is_recorded:
            recoded = self._synthesizer.codec.decode(prompt.source.posterior(clip).draw(rng))
            sounds.append(("codec", "codec_word_error_rate", recoded, f"{clip.id}, recoded"))
        for name, score, samples, caption in sounds:
            if recognizer:
                errors, words, heard = recognizer.errors(samples, rate, text_of(clip))
                self._add(prompt, score, errors / max(words, 1), words)
                caption += f'; heard as "{heard}"'
            if sample:
                write_audio(self._report.sample(f"{name}-{sample}", caption, text_of(clip)), samples, rate)

    def _judge(self, prompt: Prompt, said: Said) -> None:
        rate, codec, clip = self._spec.model.sample_rate, self._synthesizer.codec, prompt.clip
        self._add(prompt, "speaker_similarity", cosine(codec.speaker(said.samples), codec.speaker(said.voice)))
        self._add(prompt, "stop_rate", said.stopped)
        example = {
            "path": clip.entry.files["audio"].uri,
            "text": text_of(clip),
            "voice": said.voice,
            "sample_rate": rate,
        }
        real: tuple[np.ndarray, int] | None = None
        if prompt.is_recorded and (self._verifier or self._report.wants_outputs):
            with prompt.source.sound(self._files, clip) as audio:
                real = audio.read(audio.rate), audio.rate
            example |= {"recording": real[0], "recording_rate": real[1]}
        if verifier := self._verifier:
            wanted = verifier.vector(said.voice, rate)
            self._add(prompt, "verifier_similarity", cosine(verifier.vector(said.samples, rate), wanted))
            if real:
                self._add(prompt, "real_verifier_similarity", cosine(verifier.vector(*real), wanted))
        output = {"audio": said.samples, "sample_rate": rate, "stopped": said.stopped}
        self._report.add_output(example, output, name=prompt.name, file=prompt.recording)
