"""What keeps a step fast on a GPU, shown on the CPU for every method."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from dalsegno.spec import METHODS
from dalsegno.training.engine import blocks
from support.training import conforming, set_up

SHORT = {"train": {"steps": 6, "epochs": None, "validation_batches": 1}, "evaluation": {"when": "never"}}
# One for each kind of block, and one more where a kind is called in two ways.
GRAPHS = {"audio_ssl": 3, "composer": 4, "audio_diffusion": 3, "tts": 6, "world_model": 2}


@pytest.fixture(params=METHODS)
def spec(request, starter):
    return conforming(request.param, "run.yaml", starter(request.param)["run.yaml"], SHORT)


@pytest.fixture
def compiler(monkeypatch):
    """Traces as the real one does, but makes no kernels, and raises at a graph break."""
    counter = CompileCounter()
    monkeypatch.setattr(blocks, "compiled", partial(torch.compile, backend=counter, dynamic=True, fullgraph=True))
    yield counter
    torch.compiler.reset()


def losses(run):
    return [run.stepper.step(step)["train/loss"] for step in run.feed.steps(1, run.feed.total_steps)]


def test_blocks_compile_whole_before_the_first_step_and_never_again(spec, compiler, tmp_path):
    with set_up(tmp_path, spec, {"train": {"compile": True, "activation_checkpointing": True}}) as run:
        at_the_start = compiler.frame_count
        compiled = losses(run)
        run.stepper.validate(lambda: None)
    assert 0 < at_the_start == compiler.frame_count <= GRAPHS[spec["method"]]
    assert run.replica.blocks.uncompiled_calls == 0
    with set_up(tmp_path, spec) as run:
        assert compiled == pytest.approx(losses(run), rel=1e-5)
