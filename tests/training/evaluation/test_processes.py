import json
import math

import pytest

from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError
from dalsegno.spec import METHODS
from support.evaluating import evaluate_each
from support.own_code import LINE
from support.training import conforming, evaluate, on_ranks, resolved, train

pytestmark = pytest.mark.slow
BRIEF = {
    "train": {"steps": 1, "validate_every": None, "micro_batches": 1, "micro_batch_size": 2},
    "data": {"max_validation_files": 3},
    "resources": {"processes_per_node": 1},
    "checkpoint": {"at_start": True},
    "samples": {"count": 2},
    "evaluation": {"when": "never"},
}
SMALL = {
    "composer": {"samples": {"scored": 3}},
    "audio_diffusion": {"samples": {"scored": 5, "steps": 2}},
    "tts": {"evaluation": {"utterances": 3}},
    "world_model": {"evaluation": {"windows": 6, "action_draws": 1}},
}
MEDIA = {"audio_diffusion": ("audio", "whisper"), "tts": ("audio", "whisper"), "world_model": ("video", "vit")}


def contents(folder):
    """A video's container holds a random id."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.suffix == ".webm" or path.read_bytes() for path in files}


def test_each_method_scores_and_samples_the_same_in_two_processes(starter, encoder, tmp_path):
    jobs = {}
    for method in METHODS:
        name, spec = next(iter(starter(method).items()))
        document = merge(conforming(method, name, spec), BRIEF, SMALL.get(method, {}))
        if method in MEDIA:
            medium, kind = MEDIA[method]
            scores = [f"{distance}_{medium}_distance" for distance in ("frechet", "kernel")]
            document["evaluation"]["scorers"] = [{"score": score, "encoder": encoder(kind)} for score in scores]
        run = train(tmp_path / "runs" / method, document)
        baseline = run.checkpoints[0] if method == "audio_diffusion" else None
        jobs[tmp_path / "two" / method] = document, run.final, baseline
        evaluated = evaluate(alone := tmp_path / "one" / method, resolved(document), run.final, baseline)
        (alone / "checks.json").write_text(json.dumps([check.model_dump() for check in evaluated.checks]))
        assert method not in MEDIA or all(math.isfinite(evaluated.scores[score].value) for score in scores)
    on_ranks(2, evaluate_each, jobs)
    one, two = contents(tmp_path / "one"), contents(tmp_path / "two")
    assert [name for name in one | two if one.get(name) != two.get(name)] == []


def test_with_no_service_an_own_method_is_evaluated_in_processes_that_report_its_mistakes(own, tmp_path):
    noting = f"""
class Noting(Line):
    def predict(self, model, batch):
        with open({str(tmp_path / "ranks")!r}, "a") as file:
            file.write(os.environ.get("RANK", ""))
        assert os.environ.get("RANK") != os.environ.get("FAULTY", "none"), "out of tune"
        return model(batch[0])

def error(example, output):
    return abs(output[0] - example[1][0])
"""
    mine = own(f"import os\n{LINE}{noting}", {"method": "mine:Noting", "evaluation": {"scorers": ["mine:error"]}})
    two = {"evaluation": {"resources": {"processes_per_node": 2}}}
    assert contents(mine.train("two", two).out / "evaluation") == contents(mine.train("one").out / "evaluation")
    assert set((tmp_path / "ranks").read_text()) == {"0", "1"}
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(DalSegnoError, match=r"mine\.py, line \d+: .*out of tune"),
    ):
        patch.setenv("FAULTY", "1")
        mine.train("two", two)
