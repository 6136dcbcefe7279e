"""The `tts` step against that of the makers' `dots-tts` package, from the same weights on the same batches.

Both get latents and speaker vectors that are ready. The makers' trainer also computes those anew at every step.
"""

from __future__ import annotations

import json
import subprocess
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from safetensors.torch import save_file

from dalsegno.training.methods.tts.spec import RELEASED_VOCABULARY, SCRATCH_VOCABULARY
from dalsegno.training.methods.tts.tokens import Vocabulary

from .peers import Peer
from .results import note, report
from .trainings import SCRATCH, paces, starter, training

# Of the package's own requirements, only those that its training step imports.
SHARED = " ".join(f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "transformers", "pydantic"))
DOTS_TTS = Peer("dots-tts", (f"{SHARED} einops loguru soundfile torchdiffeq", "--no-deps dots-tts==0.3.1"))
ROUNDS = 5

NARROWED_RELEASE = {
    "preset": "dots_tts",
    "model": {
        "llm": {"width": 192, "heads": 6, "ffn_width": 1120},
        "patch_encoder": {"width": 128, "heads": 2, "ffn_width": 512},
        "flow_head": {"width": 128, "heads": 2, "ffn_width": 512},
    },
    "train": {"micro_batches": 2, "micro_batch_seconds": 4},
}


def compare(work: str, sizes: dict[str, Any], vocabulary: int) -> None:
    folder = Path(SCRATCH.name)
    with mock.patch.object(Vocabulary, "__len__", lambda _: vocabulary), training(starter("tts"), sizes) as run:
        spec, steps = run.method.spec, list(run.feed.steps(1, 1 + ROUNDS))
        batches = {
            f"{step}/{slot}/{field}": tensor.contiguous()
            for step, micro_batches in enumerate(steps)
            for slot, micro in enumerate(micro_batches)
            for field, tensor in micro.batch._asdict().items()
        }
        save_file(batches, folder / "batches.safetensors")
        save_file(run.replica.model.state_dict(), folder / "model.safetensors")
        about = {"vocabulary": vocabulary, "audio": run.method.vocabulary.audio, **spec.model_dump(mode="json")}
        (folder / "about.json").write_text(json.dumps(about))

        command = [DOTS_TTS.program(), "-I", Path(__file__).with_name("_dots_tts_steps.py"), folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=DOTS_TTS.environment, **pipes) as peer:

            def their_step() -> float:
                print(file=peer.stdin, flush=True)
                return float(peer.stdout.readline())

            rounds = [(their_step(), pace.busy) for pace in islice(paces(run, 1), 1 + ROUNDS)][1:]
    theirs, ours = map(median, zip(*rounds, strict=True))
    report(work, ours, theirs, unit="s a step", against="dots-tts", at_least=1.5, inverse=True)
    note(f"{run.started.parameters:,} weights; processor time on one thread")


def main() -> None:
    compare("tts small", {"preset": "small"}, SCRATCH_VOCABULARY)
    compare("the release, 1/8 as wide and 1/8 of its tokens", NARROWED_RELEASE, RELEASED_VOCABULARY // 8)


if __name__ == "__main__":
    main()
