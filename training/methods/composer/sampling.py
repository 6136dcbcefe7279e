"""Draws tokens one by one, from among those that may come next, so that every sample is a piece."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from .batches import Inputs
from .model import Network
from .positions import Scanner
from .spec import Generation
from .vocabulary import BAR, BOS, EOS, Kind
from .windows import ending

_AFTER_AN_EVENT = (Kind.PROGRAM, Kind.PEDAL, Kind.POSITION, Kind.BAR, Kind.EOS)
_FOLLOWERS = {
    Kind.BOS: (Kind.BAR,),
    Kind.SEP: (Kind.BAR,),
    Kind.BAR: (Kind.TIMESIG,),
    Kind.TIMESIG: (Kind.POSITION, Kind.BAR, Kind.EOS),
    Kind.POSITION: (Kind.TEMPO, Kind.PROGRAM, Kind.PEDAL),
    Kind.TEMPO: _AFTER_AN_EVENT,
    Kind.PROGRAM: (Kind.PITCH,),
    Kind.PITCH: (Kind.VELOCITY,),
    Kind.PITCHDRUM: (Kind.VELOCITY,),
    Kind.VELOCITY: (Kind.DURATION,),
    Kind.PEDAL: (Kind.DURATION,),
    Kind.DURATION: _AFTER_AN_EVENT,
}
_MAY_FOLLOW = {kind: np.isin(list(Kind), followers) for kind, followers in _FOLLOWERS.items()}  # both by kind


def allowed(last: int, scanner: Scanner) -> np.ndarray:  # -> [vocabulary]
    """The tokens that may follow `last`, which the scanner has just read. Time moves on, and stays in its bar."""
    vocabulary = scanner.vocabulary
    kinds, steps = vocabulary.kinds, np.arange(len(vocabulary)) - vocabulary.downbeat
    kind = Kind(kinds[last])
    if scanner.index == 2:  # BOS, Bar, TimeSig: every example states its tempo next
        return steps == 0
    if scanner.index == 3:
        return kinds == Kind.TEMPO
    if last == vocabulary.drums:
        return kinds == Kind.PITCHDRUM
    is_ahead = (steps >= (0 if kind == Kind.TIMESIG else scanner.step + 1)) & (steps < scanner.bar_steps)
    return _MAY_FOLLOW[kind][kinds] & (is_ahead | (kinds != Kind.POSITION))


class Decoder:
    """A sequence that grows. The network sees each token once, when the next one is asked for."""

    def __init__(self, network: Network, captions: Sequence[np.ndarray | None], tokens: Sequence[int]) -> None:
        """There is one pass, with its own cache, for each of `captions`."""
        self.tokens, self.scanner = list(tokens), Scanner(network.vocabulary)
        self._network, self._device = network, network.head.weight.device
        self._unseen = [self.scanner.read(token) for token in tokens]
        self._passes = [(network.new_cache(), *self._placed(caption)) for caption in captions]

    def append(self, token: int) -> None:
        self.tokens.append(token)
        self._unseen.append(self.scanner.read(token))

    @torch.no_grad()
    def log_probabilities(self) -> np.ndarray:  # -> [captions, vocabulary]
        tokens = torch.tensor([self.tokens[-len(self._unseen) :]], device=self._device)
        positions, self._unseen = torch.tensor([self._unseen], device=self._device), []
        logits = [self._network(Inputs(tokens, positions, None, *text), cache)[0, -1] for cache, *text in self._passes]
        return torch.stack(logits).cpu().double().log_softmax(-1).numpy()

    def _placed(self, caption: np.ndarray | None) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        if caption is None:
            return None, None
        states = torch.from_numpy(caption)[None].to(self._device, torch.float32)
        return states, torch.ones(states.shape[:2], dtype=torch.long, device=self._device)


def draw(log_p: np.ndarray, choices: np.ndarray, options: Generation, rng: np.random.Generator) -> int:
    """`log_p` has a row for the prompt and, for guidance, a second for the empty prompt."""
    guided = log_p[-1] + options.guidance * (log_p[0] - log_p[-1])
    tokens = np.flatnonzero(choices)
    tokens = tokens[np.argsort(-guided[tokens], kind="stable")]
    if not options.temperature or not np.isfinite(guided).all():
        return int(tokens[0])
    weights = np.exp((guided[tokens] - guided[tokens[0]]) / options.temperature)
    kept = np.searchsorted(np.cumsum(weights), options.top_p * weights.sum()) + 1
    return int(rng.choice(tokens[:kept], p=weights[:kept] / weights[:kept].sum()))


class Sampler:
    def __init__(self, network: Network, captions: Sequence[np.ndarray | None], options: Generation) -> None:
        self._network, self._captions, self._options = network, captions, options
        self._rng = np.random.default_rng(options.seed)
        self._vocabulary = network.vocabulary

    def extend(self, piece: Sequence[int], context: int) -> list[int]:
        """`piece`, which may be empty, and new bars after it. The network sees `context` tokens at most."""
        options, tokens = self._options, [*piece, BAR]
        decoder = self._recall(tokens, context) if piece else Decoder(self._network, self._captions, [BOS, BAR])
        bars, has_notes = 1, False
        while len(tokens) < len(piece) + self._most_tokens(options.bars):
            if len(decoder.tokens) > context:
                decoder = self._recall(tokens, context // 2)
            choices = allowed(tokens[-1], decoder.scanner)
            choices[[BAR, EOS]] &= has_notes  # the music starts in its first bar
            token = draw(decoder.log_probabilities(), choices, options, self._rng)
            if token == EOS and options.bars:  # forbidden to end, a model piles up notes on its last beat
                token = BAR
            if token == EOS or (token == BAR and bars == options.bars):
                break
            tokens.append(token)
            decoder.append(token)
            bars, has_notes = bars + (token == BAR), has_notes or bool(self._vocabulary.is_note[token])
        while self._vocabulary.kinds[tokens[-1]] not in (
            Kind.DURATION,
            Kind.TEMPO,
            Kind.TIMESIG,
        ):  # it broke off in an event
            tokens.pop()
        return tokens

    def answer(self, asked: Sequence[int], metres: Sequence[int]) -> list[int] | None:
        """A bar with notes in each of the metres, for the gaps in `asked`. None if they outgrow `max_tokens`."""
        decoder = Decoder(self._network, self._captions, asked)
        for metre in metres:
            decoder.append(BAR)
            token, has_notes = metre, False
            while token not in (BAR, EOS):
                decoder.append(token)
                if len(decoder.tokens) - len(asked) > self._most_tokens(len(metres)):
                    return None
                has_notes = has_notes or bool(self._vocabulary.is_note[token])
                choices = allowed(token, decoder.scanner)
                choices[[BAR, EOS]] &= has_notes
                token = draw(decoder.log_probabilities(), choices, self._options, self._rng)
        return decoder.tokens[len(asked) :]

    def _most_tokens(self, bars: int | None) -> int:
        return self._options.max_tokens or 2048 * (bars or 2)

    def _recall(self, tokens: Sequence[int], most: int) -> Decoder:
        """Start afresh on the last bars, framed as a training example is."""
        return Decoder(self._network, self._captions, ending(np.array(tokens), most, self._vocabulary))
