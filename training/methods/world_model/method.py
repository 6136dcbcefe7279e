"""world_model, as the engine sees it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source
from dalsegno.storage.locations import is_absolute
from dalsegno.storage.model_folders import Progress

from ...data.corpus import Corpus, Split
from ...data.entries import Entry, Prepared
from ...data.splits import purpose_of
from ...engine.method import Group, Method, Size, Weights
from ...evaluation.scores import Gallery, Report
from . import parametrization, release
from .codecs import Codec, Pixels, Vae, codec_for, scaling_of
from .data import Windows
from .domains import Episodes, check_domain, extend_layout, mixture, with_plain_domain
from .episodes import Episode, prepare_folder, prepare_lerobot, prepare_video
from .inference import Simulator
from .layout import Layout, Scaling
from .model import Network
from .objective import Batch, join, summed_terms
from .scores import Evaluator
from .sources import LATENTS, list_source
from .spec import Spec

LAYOUT = "layout.json"
JOINED_VALUES = 1 << 19  # between all the layers, in one pass over several micro-batches; it then keeps some 50 MB
_FIRST_USE = threading.Lock()  # so that the threads that prepare videos share one VAE


class WorldModel(Method[Spec, Network, Batch]):
    Spec = Spec
    is_built_empty = True
    prepared_by = (
        "actions.py",
        "codecs.py",
        "episodes.py",
        "layout.py",
        "sources.py",
        "lerobot*.py",
        "media/video*.py",
        "data/parquet.py",
    )
    counters = ("patches",)
    has_idle_weights = True  # a micro-batch uses those of one domain

    def adopt_release(self, folder: Path) -> None:
        self._keep(release.read_layout(folder))

    def entries(self, source: Source) -> Iterable[Entry]:
        def with_window(entry: Entry) -> Entry:
            if LATENTS in entry.files:  # which episodes can be held out depends on the window
                entry.fields["window"] = [self.spec.model.frames, self.spec.data.stride]
            return entry

        listing = list_source(self.files, self.readable(source), purpose_of(self.spec, source), self.spec)
        return listing.amended(with_window)

    def preparation_settings(self) -> Any:
        model = self.spec.model
        vae_files = [file for _, file in self.files.below(model.vae)] if model.vae and is_absolute(model.vae) else []
        return [model.image_size, model.vae or model.pixel_block, vae_files]

    def comparison_key(self) -> Any:
        return [*super().comparison_key(), self.spec.model.frames, self.spec.model.prompt_frames]

    def prepare(self, entry: Entry) -> Iterable[Prepared]:
        if LATENTS in entry.files:
            return prepare_folder(self.files, entry, *entry.fields["window"])
        with _FIRST_USE:
            codec = self._video_codec
        height, width = self.spec.model.image_size
        prepare = prepare_lerobot if "rows" in entry.files else prepare_video
        return [prepare(self.files, entry, codec, (height, width))]

    @cached_property
    def _video_codec(self) -> Codec:
        model = self.spec.model
        codec = Vae(model.vae, self.files, self.device, Scaling()) if model.vae else Pixels(model.pixel_block)
        if any(side % codec.factor for side in model.image_size):
            raise DataError(f"model.image_size {model.image_size} is not divisible by a cell's {codec.factor} pixels")
        return codec

    def fit(self, corpus: Corpus) -> None:
        training = self._episodes(corpus.train, self.spec.data.max_episodes)
        if corpus.skipped:
            self._check_none_is_lost(corpus)
        inherited = Layout.model_validate_json(path.read_bytes()) if (path := self.assets / LAYOUT).exists() else None
        layout = extend_layout(inherited, training, self.spec)
        if not (inherited or layout.pixels):
            layout = layout.model_copy(
                update={"scaling": scaling_of(self.spec.model.vae, layout.shape.channels, self.files)}
            )
        self._keep(layout)
        if self.spec.evaluation.perceptual_encoder and not (layout.pixels or self.spec.model.vae):
            raise DataError(
                "evaluation.perceptual_encoder: it compares frames, and the data are latents; set model.vae"
            )
        for dataset in self.datasets(corpus.train, training=True):
            ids = [episode.id for episode in dataset.short_episodes]
            short = f"; {len(ids)} episodes are too short for one, such as {', '.join(ids[:3])}" if ids else ""
            print(
                f"{dataset.name}: {len(dataset):,} windows at a stride of {dataset.domain.stride}, "
                f"{dataset.weight:.1%} of the micro-batches{short}",
                flush=True,
            )
        if self.spec.model.vae and self.spec.evaluation.when != "never":  # better now than after the last step
            codec_for(self.layout, self.spec.model.vae, self.files, self.device)

    def _check_none_is_lost(self, corpus: Corpus) -> None:
        """A few unreadable videos are skipped, but never all that a folder gives to training or to validation."""
        kept = {(example.entry.fields["folder"], example.entry.fields["held_out"]) for example in corpus.examples()}
        reasons = dict(corpus.skipped)
        for source in (*self.spec.data.train, *(self.spec.data.validation or ())):
            for entry in self.entries(source):
                folder, held_out = entry.fields["folder"], entry.fields["held_out"]
                if (folder, held_out) not in kept:
                    raise DataError(
                        f"'{folder}': none of its videos for {'validation' if held_out else 'training'} can be used; "
                        f"{entry}: {reasons[str(entry)]}"
                    )

    def _keep(self, layout: Layout) -> None:
        (self.assets / LAYOUT).write_text(layout.model_dump_json(indent=2), encoding="utf-8")

    @cached_property
    def layout(self) -> Layout:
        return Layout.model_validate_json((self.assets / LAYOUT).read_bytes())

    def _episodes(self, splits: Sequence[Split], most: int | None = None) -> Episodes:
        found = defaultdict(list)
        for split in splits:
            for example in split.examples:
                found[example.entry.fields["domain"]].append(Episode(example, self.files, self.prepared))
        return {name: episodes[:most] for name, episodes in found.items()}

    def datasets(self, splits: Sequence[Split], training: bool) -> list[Windows]:
        """One for each domain, however many sources it is spread over."""
        datasets, found = [], self._episodes(splits, self.spec.data.max_episodes if training else None)
        for name, episodes in (found if training else with_plain_domain(self.layout, found, self.spec)).items():
            check_domain(self.layout, name, episodes, self.spec, training)
            datasets.append(Windows(self.spec, self.layout, name, episodes, training))
        if training:
            shares = self._shares(splits, {dataset.name: len(dataset) for dataset in datasets})
            for dataset in datasets:
                dataset.weight = shares[dataset.name]
        return datasets

    def _shares(self, splits: Sequence[Split], windows: Mapping[str, int]) -> dict[str, float]:
        """By temperature. If the sources have weights, that only divides each one's weight among its domains."""
        weights = [self.source(split).weight or 0.0 for split in splits]
        if not any(weights):
            return mixture(windows, self.spec.data.temperature)
        shares: dict[str, float] = defaultdict(float)
        for split, weight in zip(splits, weights, strict=True):
            own = {name: windows[name] for name in self._episodes([split])}
            for name, share in mixture(own, self.spec.data.temperature).items():
                shares[name] += share * weight / sum(weights)
        return shares

    def build(self) -> Network:
        return Network(self.spec.model, self.layout)

    def blocks(self, model: Network) -> Sequence[nn.Module]:
        return [*model.layers, *model.head.blocks]

    def initialize(self, name: str, module: nn.Module) -> None:
        parametrization.initialize(name, module, self.spec.model)

    def release_weights(self, folder: Path) -> Weights:
        return release.read_weights(folder, self.spec.model)

    def is_optional(self, name: str) -> bool:
        """The weights of a new domain, and those that predict actions."""
        parts = name.split(".")
        if parts[0] == "domains":
            return parts[2] == "action_head" or not self.layout.domains[int(parts[1])].inherited
        return name == "action_mask_tokens"

    def parameter_group(self, name: str, parameter: Tensor, owner: nn.Module) -> Group:
        group = parametrization.group(name, owner, self.spec.model)
        return group if self.is_optional(name) else group._replace(lr=group.lr * self.spec.optimizer.warm_start_factor)

    @property
    def terms(self) -> Mapping[str, float]:
        terms = {"squared_error": 1.0, "variational": self.spec.objective.variational_weight}
        return terms | ({"action_loss": self.spec.objective.action_weight} if self.spec.model.predict_actions else {})

    def counts(self, batch: Batch) -> Mapping[str, float]:
        draws = batch.patch_noising.timesteps.numel()
        return {
            "squared_error": draws,
            "variational": draws,
            "action_loss": batch.action_noising.timesteps.numel() if batch.action_noising else 0,
            "patches": batch.mask.numel() // self.spec.model.patch**2,
        }

    def size(self, batch: Batch) -> Size:
        return Size(len(batch.mask), batch.mask.numel())

    def joined(self, batches: Sequence[Batch]) -> Batch | None:
        options, patches = self.spec.model, self.layout.shape.patches(self.spec.model.patch)
        tokens = sum(len(batch.mask) for batch in batches) * options.frames * (patches + options.used_action_slots)
        is_small = tokens * options.width * options.depth <= JOINED_VALUES
        return join(batches, patches) if is_small and not options.dropout else None  # each slot draws its own dropout

    def sums(self, model: Network, batch: Batch) -> Mapping[str, Tensor]:
        return summed_terms(model, batch, self.spec.objective)

    def evaluate(self, model: Network, corpus: Corpus, report: Report) -> None:
        self._evaluator(model, report).run(self.datasets(corpus.validation, training=False), report)

    def render(self, model: Network, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        self._evaluator(model, gallery).render(self.datasets(corpus.validation, training=False), gallery, numbers)

    def _evaluator(self, model: Network, gallery: Gallery) -> Evaluator:
        codec = codec_for(self.layout, self.spec.model.vae, self.files, self.device)
        return Evaluator(self.spec, model, codec, self.device, gallery.pulse)

    def export_release(self, weights: Weights, progress: Progress, folder: Path) -> bool:
        if expressible := release.is_expressible(self.spec.model, self.layout):
            release.write_release(self.spec, self.layout, weights, folder)
        return expressible

    def inference(self, model: Network) -> Simulator:
        return Simulator(model, self.files, self.device)


METHOD = WorldModel
