"""A `dalsegno.Method`, as the engine sees it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dalsegno.errors import DalSegnoError, DataError, suggest
from dalsegno.spec.sections import Source

from ..checkpoints.folders import DATA_FILES
from ..data.corpus import Corpus, Example, Split
from ..data.datasets import Dataset, Slot, Taken, abridged
from ..data.entries import Entry, Prepared
from ..data.files import Files
from ..data.prepared import PreparedCache
from ..engine import method as engine
from ..engine.feed import map_tensors
from ..evaluation.scores import MEDIA_TYPES, Gallery, Report
from ..parallel.building import seed_torch
from ..seeds import seed_of
from .draws import drawing_from, redirect_imported_names
from .items import Items, Unprepared
from .losses import checked_terms
from .method import Method
from .readers import read_through
from .specs import PlainSpec, defines
from .values import in_words, only_one, plain


class Collated(NamedTuple):
    values: Any
    examples: int


class Adapter(engine.Method[PlainSpec, nn.Module, Collated]):
    has_idle_weights = True

    def __init__(self, spec: PlainSpec, assets: Path, files: Files, device: torch.device) -> None:
        super().__init__(spec, assets, files, device)
        read_through(files)
        redirect_imported_names()
        self.fewest_held_out = spec.data.min_validation_files
        self.user: Method = spec.owner.__new__(spec.owner)
        self.user.spec, self.user.device = spec, device  # before a user's `__init__`, which may want them
        self.user.__init__()
        self.opened: dict[str, Items] = {}
        self._name = spec.owner.__name__

    # ---- Data

    def items(self, source: str) -> Items:
        if source not in self.opened:
            self.opened[source] = Items(self.user, self.files, source)
        return self.opened[source]

    def entries(self, source: Source) -> Iterable[Entry]:
        return self.items(source.uri).entries(str(source.name))

    def preparation_settings(self) -> Any:
        return None

    def prepare(self, entry: Entry) -> Iterable[Prepared]:
        return [Prepared({})]

    @cached_property
    def prepared(self) -> PreparedCache:
        return Unprepared(self.files)

    def fit(self, corpus: Corpus) -> None:
        records = {source: items.record() for source, items in self.opened.items()}
        (self.assets / DATA_FILES).write_text(json.dumps(records))

    def pinned_items(self, split: Split) -> Items:
        """Raises DataError unless they are those that the split was made of."""
        entry = split.examples[0].entry
        if (items := self.items(entry.source)).stamp != entry.fields.get("stamp"):
            records = json.loads(path.read_text()) if (path := self.assets / DATA_FILES).exists() else {}
            change = items.change_since(records.get(entry.source, {}))
            raise DataError(
                f"'{entry.source}' is not the data that was indexed: {change}; "
                "restore it, or start a new run with init_from (copies must keep their times, as with rsync -a)"
            )
        return items

    def datasets(self, splits: Sequence[Split], training: bool) -> list[Examples]:
        return [Examples(self, split) for split in splits]

    def collate(self, examples: list[Any]) -> Collated:
        batch = self.user.collate(examples)
        return Collated(dict(batch) if isinstance(batch, Mapping) else batch, len(examples))

    # ---- Model and objective

    def build(self) -> nn.Module:
        model = self.user.model()
        if not isinstance(model, nn.Module) or not any(one.requires_grad for one in model.parameters()):
            raise DalSegnoError(f"{self._name}.model should return an nn.Module that has parameters to train")
        return model.float().train()  # `from_pretrained` gives one in its stored type, and set to evaluate

    def blocks(self, model: nn.Module) -> Sequence[nn.Module]:
        """None where none are needed, so that any parameter may go unused."""
        train = self.spec.train
        are_needed = train.parallel != "ddp" or train.compile or train.activation_checkpointing
        blocks = list(self.user.blocks(model)) if are_needed else []
        if not blocks and (train.compile or train.activation_checkpointing):
            field = "compile" if train.compile else "activation_checkpointing"
            raise DalSegnoError(f"train.{field}: it works on a list of like layers; name some in {self._name}.blocks")
        return blocks

    def hidden_layers(self, model: nn.Module) -> Sequence[nn.Module]:
        return self.user.blocks(model)

    @property
    def terms(self) -> Mapping[str, float]:
        return self.user.terms or {"loss": 1.0}

    def counts(self, batch: Collated) -> Mapping[str, float]:
        return dict.fromkeys(self.terms, batch.examples)

    def size(self, batch: Collated) -> engine.Size:
        return engine.Size(batch.examples, batch.examples)

    def sums(self, model: nn.Module, batch: Collated) -> Mapping[str, Tensor]:
        return {term: values.mean() * batch.examples for term, values in self._losses(model, batch).items()}

    def _losses(self, model: nn.Module, batch: Collated) -> dict[str, Tensor]:
        with drawing_from(torch.initial_seed(), torch_too=False):
            returned = self.user.loss(model, batch.values)
        return checked_terms(returned, self.user.terms, batch.examples, f"{self._name}.loss")

    # ---- Results

    def evaluate(self, model: nn.Module, corpus: Corpus, report: Report) -> None:
        held, size = self._held_out(corpus), self.spec.train.micro_batch_size
        for start in report.share(range(0, len(held), size)):
            chosen = held[start : start + size]
            examples = [self._fixed(items, one) for items, one in chosen]
            losses = self._each_loss(model, examples, [seed_of("loss", one.id) for _, one in chosen])
            for (_, one), example, loss in zip(chosen, examples, losses, strict=True):
                scores = {}
                if self.user.scores or report.wants_outputs:
                    output = self.output(model, example, seed_of("output", one.id))
                    report.add_output(plain(example), output, name=one.id, file=one.group)
                    scores = self._scores(plain(example), output, seed_of("score", one.id))
                for score, value in (scores | {"loss": loss}).items():
                    report.add(score, value, example=one.id, file=one.group)
        self.render(model, corpus, report, range(self.spec.samples.count))

    def render(self, model: nn.Module, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        held = self._held_out(corpus) if defines(type(self.user), "sample") else []
        for number in (number for number in numbers if number < len(held)):
            example, name = self._fixed(*held[number]), held[number][1].id
            output = self.output(model, example, seed_of("output", name))
            with TemporaryDirectory() as scratch, drawing_from(seed_of("sample", name)):
                self.user.sample(plain(example), output, Path(scratch))
                for file in sorted(Path(scratch).iterdir()):
                    if file.suffix not in MEDIA_TYPES:
                        raise DalSegnoError(f"{self._name}.sample wrote '{file.name}'; {suggest('', MEDIA_TYPES)}")
                    shutil.copyfile(file, gallery.sample(f"{file.stem}-{number + 1}{file.suffix}", name))

    def inference(self, model: nn.Module) -> Predictor:
        return Predictor(self, model)

    def output(self, model: nn.Module, example: Any, seed: int) -> Any:
        batch = self._on_device([example], seed)
        with drawing_from(seed, torch_too=False):
            return only_one(plain(self.user.predict(model, batch.values)))

    def _held_out(self, corpus: Corpus) -> list[tuple[Items, Example]]:
        """Mixed, for a loss that sets the examples of a batch against each other."""
        held = [
            (items, one)
            for split in corpus.validation
            for items in [self.pinned_items(split)]
            for one in split.examples
        ]
        return sorted(held, key=lambda pair: seed_of("held out", pair[1].id))

    def _fixed(self, items: Items, one: Example) -> Any:
        with drawing_from(seed_of("example", one.id)):
            return self.user.load(items.data[one.entry.fields["index"]], False)

    def _on_device(self, examples: list[Any], seed: int) -> Collated:
        with drawing_from(seed_of("batch", seed)):
            batch = self.collate(examples)
        seed_torch(seed, self.device)
        return map_tensors(batch, lambda tensor: tensor.to(self.device))

    def _each_loss(self, model: nn.Module, examples: list[Any], seeds: list[int]) -> list[float]:
        losses = self._losses(model, self._on_device(examples, seeds[0]))
        weighted = [weight * losses[term] for term, weight in self.terms.items() if weight]
        if all(len(values) == len(examples) for values in weighted):
            return torch.stack(weighted).sum(0).tolist()
        # A batch's mean does not say how its examples vary, and the intervals stand on that.
        return [self._each_loss(model, [one], [seed])[0] for one, seed in zip(examples, seeds, strict=True)]

    def _scores(self, example: Any, output: Any, seed: int) -> dict[str, float]:
        with drawing_from(seed):
            values = self.user.score(example, output)
        declared = self.user.scores
        try:
            if set(values.keys()) <= set(declared):
                return {name: float(values[name]) for name in declared if name in values}
        except (AttributeError, TypeError, ValueError):
            pass
        raise DalSegnoError(f"{self._name}.score should return numbers under {list(declared)}, not {values!r:.100}")


class Examples(Dataset[Collated]):
    def __init__(self, method: Adapter, split: Split) -> None:
        super().__init__(split.name, method.source(split).weight, method.spec.train.micro_batch_size)
        self._method, self._examples, self._items = method, split.examples, method.pinned_items(split)

    def __len__(self) -> int:
        return len(self._examples)

    def load(self, items: Sequence[int], slot: Slot) -> Collated:
        user, chosen, seed = self._method.user, [self._examples[item] for item in items], int(slot.rng.integers(2**63))
        with drawing_from(seed):
            examples = [self._load(one, slot.training) for one in chosen]
        if slot.taken is not None:
            for one, example in zip(chosen, examples, strict=True):
                file = self._items.path(one.entry.fields["index"]) or one.entry.source
                slot.taken.append(Taken(one.id, file, None, 1, "examples", partial(_decoded, example)))
        with drawing_from(seed_of("batch", seed), torch_too=defines(type(user), "collate")):
            return self._method.collate(examples)

    def _load(self, example: Example, training: bool) -> Any:
        index = example.entry.fields["index"]
        try:
            return self._method.user.load(self._items.data[index], training)
        except Exception as error:
            if not isinstance(error, DalSegnoError):  # those of the readers name their file
                error.add_note(f"while loading item {index} of '{example.entry.source}'")
                if path := self._items.path(index):
                    error.add_note(f"which is '{path}'")
            raise


def _decoded(example: Any) -> str:
    return abridged(in_words(plain(example)))


class Predictor:
    """What `dalsegno.load` returns for a method of your own. `model` is its plain module."""

    def __init__(self, method: Adapter, model: nn.Module) -> None:
        self.model, self._method = model, method

    @torch.no_grad()
    def predict(self, item: Any, seed: int = 0) -> Any:
        """The output for an item like those of the method's `data`, with tensors as NumPy arrays."""
        device = self._method.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):  # the caller's draws stay the caller's
            with drawing_from(seed_of("example", seed)):
                example = self._method.user.load(item, False)
            return self._method.output(self.model, example, seed)
