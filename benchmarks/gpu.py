"""Every method on one GPU in bf16, eager and compiled: its utilisation, and its peak memory beside the estimate.

With `--device cpu` the same code runs the `tiny` presets in fp32, and the peak is the process's resident memory.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from dalsegno import documents
from dalsegno.spec import METHODS, memory
from dalsegno.training.media.audio import write_audio

from .results import note, report
from .trainings import SCRATCH, paces, starter, training

# Full-size networks. Where a preset's codec would need a download, a weightless one gives as many positions.
FULL_SIZE: dict[str, dict[str, Any]] = {
    "audio_ssl": {"preset": "base"},
    "composer": {"preset": "large"},
    "audio_diffusion": {"preset": "base", "model": {"codec": {"kind": "mel", "n_fft": 4096, "scale": None}}},
    "tts": {"preset": "dots_tts"},
    "world_model": {
        "preset": "hma_d512",
        "model": {"vae": None, "image_size": [32, 32], "pixel_block": 1},
        "data": {"stride": 1},
    },
}
TARGETS = {"audio_diffusion": 0.45}  # on an H100
ROUNDS, STEPS = 5, 2


def full_size(method: str) -> dict[str, Any]:
    spec = documents.merge(FULL_SIZE[method], {"train": {"precision": "bf16"}})
    if method == "audio_diffusion":  # the starter's clips are so short that attention would always need a mask
        folder, rng = Path(SCRATCH.name) / "noise", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        for number in range(8):
            write_audio(folder / f"{number}.wav", rng.uniform(-0.5, 0.5, 90 * 16_000), 16_000)
        spec["data"] = {"train": str(folder)}
    return spec


def measure(method: str, compiled: bool, device: str, assignments: list[str]) -> None:
    on_gpu = device == "cuda"
    sizes = full_size(method) if on_gpu else {}
    spec = documents.merge(starter(method), sizes, {"train": {"compile": compiled, "micro_batches": 4}})
    documents.assign(spec, assignments)
    began = time.perf_counter()
    with training(spec, device=device) as run:
        start_up = time.perf_counter() - began
        if not on_gpu:  # there a checkpoint's copy shares the device's memory
            run.writer.save(run.stepper.optimizer.state(), run.stepper.progress)
        taken = list(islice(paces(run, STEPS), 1, 1 + ROUNDS))
        run.writer.wait()

    estimate = memory.estimate(run.method.spec, on_gpu)
    if on_gpu:
        peak, expected = torch.cuda.max_memory_allocated() / 1e9, estimate.total - estimate.runtime
    else:
        peak, expected = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, estimate.total
    rate = median(pace.flops / pace.seconds for pace in taken) / 1e12
    report(
        f"{method} {run.method.spec.preset}, {'compiled' if compiled else 'eager'}",
        rate,
        rate / median(pace.mfu for pace in taken),
        unit="TFLOP/s",
        against="peak",
        at_least=TARGETS.get(method) if on_gpu and compiled else None,
    )
    note(
        f"{median(pace.seconds for pace in taken) / STEPS:.3f} s a step, "
        f"{median(pace.waiting / pace.seconds for pace in taken):.1%} of it waiting for data; "
        f"{start_up:.0f} s to start; peak memory {peak:.2f} GB, estimated {expected:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument("--mode", action="append", choices=["eager", "compiled"], help="default: both")
    parser.add_argument("--set", action="append", default=[], metavar="a.b=v", help="change each spec")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print("  skipped: torch sees no GPU; --device cpu runs the same code at tiny sizes")
        return
    print(f"  {torch.cuda.get_device_name() if options.device == 'cuda' else 'CPU'}, torch {torch.__version__}")

    failures = 0
    for method in options.method or METHODS:
        for mode in options.mode or ["eager", "compiled"]:
            # Each has a process of its own, so that its peak is its own and running out of memory ends only it.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                if error := process.submit(
                    measure, method, mode == "compiled", options.device, options.set
                ).exception():
                    failures += 1
                    print(f"  {method}, {mode}: {error!r}", file=sys.stderr)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
