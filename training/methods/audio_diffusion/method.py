"""audio_diffusion, as the engine sees it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.errors import DataError
from dalsegno.spec.codecs import is_own_codec
from dalsegno.spec.sections import Source

from ...codecs.opening import PREPARED_BY
from ...codecs.projection import PROJECTION
from ...data.corpus import Corpus, Example, Split
from ...data.entries import Entry, Prepared, Skipped
from ...data.packed import Packed
from ...data.sounds import READ_BY
from ...data.splits import purpose_of
from ...engine.method import Method, Size, Weights
from ...evaluation.scores import Gallery, Report
from . import data, objective, reference, scores
from .inference import Generator
from .manifests import describes_maps, list_audio, prepare_audio
from .maps import list_maps, prepare_maps
from .model import EMBEDDING_SPREAD, Block, Embedder, Networks, initialize
from .parts import Parts
from .pretrained import identity
from .scaling import SCALING
from .semantic import initial_embeddings
from .spec import Spec
from .tracks import Tracks


class AudioDiffusion(Method[Spec, Networks, objective.Batch]):
    Spec = Spec
    is_built_empty = True
    prepared_by = (
        "manifests.py",
        "maps.py",
        "options.py",
        "parts.py",
        "pretrained.py",
        "rows.py",
        "semantic.py",
        *READ_BY,
        *PREPARED_BY,
        "media/audio*.py",
    )
    scaled_by = (SCALING, PROJECTION)

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.spec.model, self.spec.code, self.assets, self.device)

    @cached_property
    def tracks(self) -> Tracks:
        return Tracks(self.files, self.prepared)

    def entries(self, source: Source) -> Iterable[Entry]:
        readable, purpose = self.readable(source), purpose_of(self.spec, source)
        listed: Iterable[Entry]
        if not describes_maps(self.files, readable.uri):
            listed = list_audio(self.files, readable, purpose, self.spec)
        elif source.split or source.audio_root:
            raise DataError(f"'{source.uri}' describes memory maps, which have no split and no audio_root")
        else:
            listed = list(list_maps(self.files, readable.uri, self.spec))
        if purpose != "evaluation":
            data.check_kind(self.spec, next(iter(listed)).fields["kind"], source.uri)
        return listed

    def preparation_settings(self) -> Any:
        model = self.spec.model
        return [
            model.codec.model_dump(exclude={"scale", "components"}),
            [bool(model.semantic.length), model.semantic.rate, model.semantic.vocabulary],
            [identity(self.files, name) for name in (model.codec.name, model.semantic.encoder)],
            list(model.heard),
            *([self.spec.code] if is_own_codec(model.codec.kind) else []),
        ]

    def prepare(self, entry: Entry) -> Iterable[Prepared | Skipped]:
        if "description" in entry.files:
            return prepare_maps(self.files, entry, self.spec.model)
        return prepare_audio(self.files, entry, self.spec.model, self.parts.codec, self.parts.features)

    def fit(self, corpus: Corpus) -> None:
        examples = Packed((example for split in corpus.train for example in split.examples), block=32)
        if self.spec.evaluation.when != "never" or self.spec.samples.every_steps:
            self.parts.try_codec()
        self.parts.fit(self.files, self.tracks, examples)
        for note in self._unheard(examples):
            print(f"note: {note}", flush=True)

    def _unheard(self, examples: Sequence[Example]) -> Iterator[str]:
        """What the data offers and this model does not take in."""
        length = self.spec.model.text.length
        unused = {name for example in examples for name in example.facts.get("unused", ())}
        texts = Packed((e, e.facts[key]) for e in examples for key in ("text", "aligned_text") if key in e.facts)
        for name in sorted(unused | ({"text"} if texts and not length else set())):
            field = f"{name}.length" if name in ("text", "semantic") else f"{name}_frames"
            yield f"the data's {name} is not used, since model.{field} is 0"
        looked_at = list(islice(texts, 0, None, 1 + len(texts) // 10_000)) if length else []
        if cut := [example for example, text in looked_at if len(self.parts.tokenizer.encode(text)) > length]:
            yield (
                f"{len(cut)} of {len(looked_at)} texts are cut to model.text.length ({length}), "
                f"such as that of {cut[0].entry if cut[0].entry.where else cut[0].id}"
            )

    def _cutter(self, splits: Sequence[Split]) -> data.Cutter:
        for split in splits:
            self.parts.check(split.examples)
        return data.Cutter(self.spec, self.tracks, self.parts.scaling, self.parts.tokenizer, self.parts.centroids)

    def datasets(self, splits: Sequence[Split], training: bool) -> list[data.Clips]:
        cutter = self._cutter(splits)
        return [data.Clips(self.spec, cutter, split, self.source(split).weight) for split in splits]

    def build(self) -> Networks:
        return Networks(self.spec.model, self.spec.has_reference)

    def blocks(self, model: Networks) -> Sequence[nn.Module]:
        return [module for module in model.modules() if isinstance(module, Embedder | Block)]

    def hidden_layers(self, model: Networks) -> Sequence[nn.Module]:
        return [module for module in model.modules() if isinstance(module, Block)]

    def initialize(self, name: str, module: nn.Module) -> None:
        if name.endswith("tables.semantic") and (centroids := self.parts.centroids) is not None:
            module.get_parameter("weight").copy_(initial_embeddings(centroids, self.spec.model.width, EMBEDDING_SPREAD))
        else:
            initialize(name, module)

    def is_optional(self, name: str) -> bool:
        return name.startswith("reference.")

    def guard_frozen(self, weights: Weights, resumed: bool) -> None:
        if self.spec.has_reference:
            (reference.verify if resumed else reference.pin)(weights, self.assets)
        else:
            (self.assets / reference.HASH_FILE).unlink(missing_ok=True)  # it came with a tuned `init_from`

    def is_guarded(self, name: str) -> bool:
        return name.startswith("reference.")

    def begin(self, weights: Weights, loaded: frozenset[str]) -> None:
        reference.copy_policy(weights)

    @property
    def terms(self) -> Mapping[str, float]:
        return objective.terms(self.spec.objective)

    def counts(self, batch: objective.Batch) -> Mapping[str, float]:
        return objective.counts(batch)

    def size(self, batch: objective.Batch) -> Size:
        return Size(len(batch.clean), batch.clean.shape[:3].numel())

    def variants(self, batch: objective.Batch) -> Sequence[objective.Batch]:
        all_valid = torch.ones_like(batch.noise[..., 0], dtype=torch.bool)
        return [batch._replace(valid=None), batch._replace(valid=all_valid)]

    def sums(self, model: Networks, batch: objective.Batch) -> Mapping[str, Tensor]:
        return objective.sums(self.spec.objective, model, batch)

    def evaluate(self, model: Networks, corpus: Corpus, report: Report) -> None:
        cutter = self._cutter(corpus.validation)
        scores.score_errors(self.spec, model, cutter, corpus.validation, report)
        if self.spec.model.codec.can_decode:
            scores.score_samples(self.spec, model, cutter, self.parts.decode, corpus.validation, report)
        else:
            print("no samples or distances: model.codec.name names no autoencoder", flush=True)

    def render(self, model: Networks, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        if not self.spec.model.codec.can_decode:
            raise DataError("model.codec.name names no autoencoder")
        cutter = self._cutter(corpus.validation)
        scores.render(self.spec, model.policy, cutter, self.parts.decode, corpus.validation, gallery, numbers)

    def inference(self, model: Networks) -> Generator:
        return Generator(model.policy, self.parts)


METHOD = AudioDiffusion
