"""What keeps a step fast on a GPU, shown for every method: on the CPU, and on a GPU where there is one."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from dalsegno.spec import METHODS, memory
from dalsegno.storage.model_folders import LossScale
from dalsegno.training.engine.feed import map_tensors
from dalsegno.training.parallel import compiling
from support.training import conforming, set_up, train

FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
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
    monkeypatch.setattr(compiling, "compiled", partial(torch.compile, backend=counter, dynamic=True, fullgraph=True))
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


class NoWaiting(TorchDispatchMode):
    """Fails an operation whose result, or its shape, the host would have to fetch from a GPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.index.Tensor:
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        else:
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}, operation
        return operation(*args, **kwargs or {})


def each_path(run):
    """The passes of the first step, in each form that a batch can take."""
    scales = torch.ones(len(run.method.terms), device=run.method.device)
    for micro in next(run.feed.steps(1, 1)):
        for batch in run.method.variants(map_tensors(micro.batch, lambda tensor: tensor.to(run.method.device))):
            yield partial(run.replica.accumulate, batch, scales, last=True)


def test_a_micro_batch_needs_only_fused_attention_and_never_waits_for_the_device(spec, tmp_path):
    with set_up(tmp_path, spec) as run:
        for accumulate in each_path(run):
            with sdpa_kernel(FUSED), NoWaiting():
                values = accumulate()
            assert values.isfinite().all()


def test_the_counted_flops_are_those_that_torch_sees_in_both_passes_and_leave_out_recomputation(spec, tmp_path):
    with set_up(tmp_path, spec) as run:
        batch = next(run.feed.steps(1, 1))[0].batch
        with (
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False) as seen,
        ):  # it has no rule for the CPU's kernel
            run.replica.accumulate(batch, torch.ones(len(run.method.terms)), last=True)
    with set_up(tmp_path, spec, {"train": {"activation_checkpointing": True}}) as run:
        counted = run.stepper.speedometer.flops_per_position * run.method.size(batch).positions
    assert counted == pytest.approx(seen.get_total_flops(), rel=0.01)


def test_fp16_follows_fp32(spec, tmp_path):
    taken = {}
    for precision in ("fp32", "fp16"):
        with set_up(tmp_path, spec, {"train": {"precision": precision, "micro_batches": 2}}) as run:
            run.stepper.progress.loss_scale = LossScale(factor=256)
            metrics = run.stepper.step(next(run.feed.steps(1, 1)))
            taken[precision] = [metrics["train/loss"], metrics["train/grad_norm"]]
    assert taken["fp16"] != taken["fp32"]
    assert taken["fp16"] == pytest.approx(taken["fp32"], rel=0.01)


@pytest.mark.cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_trains_in_bf16_on_fused_kernels_without_waiting(spec, compiled, tmp_path, record_property):
    """The utilisation and the peak go into the JUnit report."""
    options = {"train": {"precision": "bf16", "compile": compiled}}
    in_fp32 = train(tmp_path / "fp32", spec, {"train": {"precision": "fp32"}}, device="cuda").series("train/loss")
    torch.compiler.reset()
    torch.cuda.reset_peak_memory_stats()
    with sdpa_kernel(FUSED):
        trained = train(tmp_path / "bf16", spec, options, device="cuda")
    mfu, peak_gb = max(trained.series("speed/mfu").values()), torch.cuda.max_memory_allocated() / 1e9
    record_property("mfu", mfu)
    record_property("peak_gb", peak_gb)
    assert trained.series("train/loss") == pytest.approx(in_fp32, rel=0.1)
    assert 0 < mfu < 1

    with set_up(tmp_path, spec, options, device="cuda") as run:
        assert peak_gb < memory.estimate(run.method.spec, on_gpu=True).total
        for accumulate in each_path(run):
            torch.cuda.set_sync_debug_mode("error")
            try:
                accumulate()
            finally:
                torch.cuda.set_sync_debug_mode("default")
