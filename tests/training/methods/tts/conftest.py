import json

import pytest
import torch

from dalsegno.documents import merge
from dalsegno.training.checkpoints.inference import open_model
from dalsegno.training.data.files import Files
from dalsegno.training.engine.method import make_method
from dalsegno.training.engine.preparation import Preparation
from dalsegno.training.media.audio import write_audio
from dalsegno.training.methods.tts.synthetic import RATE, sing
from dalsegno.training.parallel.building import materialize
from dalsegno.training.parallel.world import World
from support.data_jobs import Quiet
from support.training import resolved
from support.tts import write_release

TEXTS = ("ai", "oua", "e", "iaeou", "uo", "aaei")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Copy it before changing it."""
    return write_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def released(release):
    """The release's method and network. Unlike a new model's, its flow head is not zero."""
    opened = open_model(release)
    return opened.method, materialize(opened.method, opened.weights).eval()


@pytest.fixture
def manifest(tmp_path):
    """`manifest(*rows)` lists six good clips of unequal length, 0.wav to 5.wav, and from line 7 on the rows."""

    def write(*rows, clips=None):
        for number, text in enumerate(TEXTS):
            if not (tmp_path / f"{number}.wav").exists():
                write_audio(tmp_path / f"{number}.wav", sing(text, 110 + 20 * number), RATE)
        good = [{"fid": number, "audio": f"{number}.wav", "text": text} for number, text in enumerate(TEXTS[:clips])]
        (tmp_path / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in (*good, *rows)))
        return str(tmp_path / "clips.jsonl")

    return write


@pytest.fixture
def spec(manifest):
    """A run of two steps on the good clips."""
    return {
        "method": "tts",
        "data": {"train": manifest()},
        "optimizer": {"warmup_steps": 0},
        "train": {"steps": 2, "micro_batches": 2},
        "evaluation": {"when": "never"},
    }


@pytest.fixture
def prepare(tmp_path):
    """`prepare(*layers)` gives the method, the prepared splits of `data.train`, and what was skipped."""

    def run(*layers):
        spec = resolved(merge({"method": "tts", "data": {"max_skipped_share": 1.0}}, *layers))
        cpu = torch.device("cpu")
        method = make_method(spec, tmp_path / "assets", Files(None, tmp_path / "cache", 1), cpu)
        splits, skipped = Preparation(method, World(cpu), Quiet()).splits("data.train", spec.data.train)
        return method, splits, dict(skipped)

    return run
