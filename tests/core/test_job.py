"""`dalsegno.job` in a script that runs by itself."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno.code.packing import pack
from dalsegno.job.stop_agreement import StopAgreement
from support.packages import write
from support.scripts import COUNTER, SCORER, TOTALS
from support.waiting import until


def start(folder, *words, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *words], cwd=folder, env=os.environ | variables, **pipes)


def output(folder, *words, status=0, **variables):
    process = start(folder, *words, **variables)
    said, _ = process.communicate()
    assert process.returncode == status, said
    return said


def totals(folder):
    lines = (folder / "dalsegno-out/metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["values"]["train/total"] for line in lines]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_goes_on_from_its_folder_with_one_value_a_step_and_is_scored(tmp_path, ending):
    spec = "method: script\ncode: .\nscript: {entry: train.py, params: {steps: 10, hold: hold}}"
    write(tmp_path, {"train.py": COUNTER, "eval.py": SCORER, "run.yaml": spec, "hold": ""})
    process = start(tmp_path, "train.py")
    until((tmp_path / "pid-0").exists, "step 7")
    process.send_signal(ending)
    process.communicate()
    saved = [int(path.name[5:]) for path in sorted(tmp_path.glob("dalsegno-out/checkpoints/*"))]
    assert (process.returncode, saved) == ((0, [5, 7]) if ending == signal.SIGTERM else (-9, [5]))

    (tmp_path / "hold").unlink()
    output(tmp_path, "train.py")
    assert totals(tmp_path) == TOTALS
    restoring, scores = output(tmp_path, "eval.py").splitlines()
    assert ("step-00000010; to start anew" in restoring, scores) == (True, "total: 55.75 over 30 examples")
    assert b"dalsegno-out" not in pack(tmp_path).content


def test_it_needs_only_the_standard_library(tmp_path):
    write(tmp_path, {"train.py": COUNTER})
    alone = {"PYTHONPATH": str(Path(dalsegno.__file__).parents[1]), "DALSEGNO_PARAMS": '{"steps": 10}'}
    output(tmp_path, "-S", "train.py", **alone)
    assert totals(tmp_path) == TOTALS


def test_its_paths_start_at_the_spec(tmp_path):
    spec = "method: script\nscript: {entry: a.py}\ndata: {train: clips, validation: s3://bucket/held}"
    write(tmp_path, {"own/a.py": "from dalsegno import job; print(*job.data.items())", "own/run.yaml": spec})
    paths = {"train": str(tmp_path / "own/clips"), "validation": "s3://bucket/held", "evaluation": "s3://bucket/held"}
    assert output(tmp_path, "own/a.py").strip() == " ".join(map(str, paths.items()))


def test_a_checkpoint_whose_block_raised_is_never_restored(tmp_path):
    script = """
        from dalsegno import job
        print(job.restore() and (job.restore() / "state").read_text())
        for step in (1, 2):
            with job.checkpoint(step) as folder:
                (folder / "state").write_text(f"of step {step}")
                assert step == 1
    """
    write(tmp_path, {"train.py": script})
    first, second = (output(tmp_path, "-u", "train.py", status=1).splitlines() for _ in range(2))
    assert (first[0], second[1]) == ("None", "of step 1")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("job.log(1.5, {})", "a step should be a whole number"),
        ("job.log(1, 0.3)", "takes a step and a dict"),
        ("job.log(1, {'loss': 'low'})", "'loss' should be a number"),
        ("job.log(1, {'loss': __import__('numpy').ones(3)})", "has the shape (3,)"),
        ("[job.log(n, {f'loss/{n}': 1}) for n in range(2001)]", "2,000 series"),
        ("job.sample(1, 'page.html')", "'page.html' cannot be shown"),
        ("job.sample(1, 'absent.wav')", "'absent.wav' is missing"),
        ("job.score('a', 'wer', 1, weight=-1)", "not negative"),
        ("[job.score('a', 'wer', n) for n in (1, 2)]", "'a' already has a value"),
        ("for step in (2, 1):\n  with job.checkpoint(step): pass", "step 1 lies before step 2"),
        ("with job.checkpoint(1) as f: (f / 'a').symlink_to('absent')", "'a' is a link to nothing"),
    ],
)
def test_a_bad_call_says_what_is_wrong(tmp_path, call, words):
    assert words in output(tmp_path, "-c", f"from dalsegno import job\n{call}", status=1)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=40))
def test_ranks_get_the_same_answer_at_the_same_call_however_they_interleave(turns):
    store = dist.HashStore()
    ranks, answers = [StopAgreement(store) for _ in range(3)], {}
    for turn, (number, is_wanted) in enumerate(turns):
        is_ahead = ranks[number].calls == len(answers)
        answer = ranks[number].ask(is_wanted)
        if is_ahead:
            assert answer == any(wanted for _, wanted in turns[: turn + 1])
        assert answers.setdefault(ranks[number].calls, answer) == answer
