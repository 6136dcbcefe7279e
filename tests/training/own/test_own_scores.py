import pytest

from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError
from support.own_code import LINE
from support.training import conforming

ERROR = "def error(example, output):\n    return abs(output[0] - example[1][0])\n"
BY_BOTH = {
    "scorers": ["scores:error"],
    "scores": {"error": "lowest"},
    "gate": [{"score": "loss", "max_regression": 0}, {"score": "error", "max_regression": 0}],
}
SHAPES = {
    "audio_ssl": "output['embedding'].size * example['audio'].size",
    "composer": "output['notes'].shape[1] * len(output['midi']) * len(example['path'])",
    "audio_diffusion": "output['audio'].shape == example['audio'].shape",
    "tts": "output['audio'].size * len(example['text'])",
    "world_model": "output['frames'].shape == example['frames'].shape",
}


def test_a_halved_loss_is_undecided_and_a_scorer_still_decides(own, capsys):
    old = own(LINE, {"train": {"steps": 40}, "optimizer": {"lr": 0.05}})
    baseline = old.train()
    new = own(LINE.replace(".square()", ".square() / 2000"), scores=ERROR)
    run = new.train()
    assert run.scores["loss"]["value"] < baseline.scores["loss"]["value"]
    by_loss, by_scorer = new.evaluate(run, BY_BOTH, baseline, old.code).checks
    assert by_loss.passed is None and "do not measure the same" in by_loss.message
    assert by_scorer.passed is False
    assert "earlier scores are not reused, since other code" in capsys.readouterr().out


def test_the_comparison_stands_if_both_codes_agree(own):
    old = own()
    baseline = old.train()
    new = own(LINE + "# edited\n")
    [check] = new.evaluate(new.train(), {}, baseline, old.code).checks
    assert check.passed and check.difference.value == 0


HEARING = LINE.replace("return x + 0.1", "return x * self.spec.data.gain * float(os.getenv('GAIN', 1)) + 0.1").replace(
    "    def data(",
    "    class Data(dalsegno.Options):\n        gain: float = 1\n        unused: int = 0\n\n    def data(",
)


@pytest.mark.parametrize(
    ("change", "passed"),
    [({"data": {"gain": 9}}, None), ({"env": {"GAIN": "9"}}, None), ({"data": {"unused": 1}}, True)],
    ids=["option", "variable", "harmless"],
)
def test_a_baseline_is_not_marked_down_by_input_that_only_the_candidate_takes(own, monkeypatch, change, passed):
    baseline = (old := own(f"import os\n{HEARING}")).train()
    for name, value in change.get("env", {}).items():
        monkeypatch.setenv(name, value)  # as a worker does
    new = own(f"import os\n{HEARING}", change)
    [check] = new.evaluate(new.train(), {}, baseline, old.code).checks
    assert check.passed is passed, check.message


def test_a_declared_score_is_compared_unless_a_gate_is_given(own):
    baseline = (mine := own(scores=ERROR)).train()
    checks = mine.evaluate(baseline, BY_BOTH | {"gate": []}, baseline, mine.code).checks
    assert [(check.score, check.passed) for check in checks] == [("loss", True), ("error", True)]


def test_a_baseline_that_the_new_code_cannot_open_is_undecided(own):
    old = own()
    baseline = old.train()
    new = own(LINE.replace("self.spare", "self.other"))
    [check] = new.evaluate(new.train(), {}, baseline, old.code).checks
    assert check.passed is None and "cannot be opened under the candidate's code" in check.message


def test_scorers_of_other_code_may_share_a_modules_name(own):
    scorers = own("def seven(example, output):\n    return {'seven': 7, 'never': None}\n").code
    mine = own()
    given = {"scorers": ["mine:seven"], "code": scorers.digest}
    scores = mine.evaluate(mine.train(), given, evaluation_code=scorers).scores
    assert list(scores) == ["loss", "seven"] and scores["seven"].value == 7


@pytest.mark.parametrize(("returned", "message"), [("'good'", "should return a number"), ("{'loss': 1}", "too")])
def test_a_scorer_that_returns_nonsense_is_named(own, returned, message):
    mine = own(LINE + f"def bad(example, output):\n    return {returned}\n", {"evaluation": {"scorers": ["mine:bad"]}})
    with pytest.raises(DalSegnoError, match=rf"evaluation\.scorers\.0.*{message}"):
        mine.train()


@pytest.mark.parametrize("method", SHAPES)
def test_a_scorer_works_on_each_builtin(own, starter, method):
    name, spec = next(iter(starter(method).items()))
    brief = {"train": {"steps": 1, "validation_batches": 1}, "data": {"max_validation_files": 2}}
    spec = merge(conforming(method, name, spec), brief, {"evaluation": {"scorers": ["mine:shape"]}})
    run = own(f"def shape(example, output):\n    return {SHAPES[method]}\n", spec).train()
    assert run.scores["shape"]["value"] > 0
