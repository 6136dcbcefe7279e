"""Scores side by side, and sorted lists that say when their order means nothing."""

import numpy as np
import pytest
from scipy import stats

from dalsegno.api.evaluations import comparisons
from dalsegno.api.evaluations.differences import paired, read_tallies, student_reach
from dalsegno.cli import comparing
from dalsegno.documents import merge
from dalsegno.schemas import Comparison
from dalsegno.spec import resolve
from dalsegno.training.evaluation.scores import Report
from dalsegno.training.evaluation.verdict import judge
from dalsegno.wire.journal import EXAMPLES
from support.nodes import SPEC

LEVELS = np.random.default_rng(0).normal(0.5, 1, 30)  # files differ far more than models do
NOISE = np.random.default_rng(1).normal(0, 0.01, 30)


def results(folder, values, weights=None):
    """Of two examples a file, as an evaluation writes them."""
    report = Report(folder)
    for file, value in enumerate(values):
        for crop in range(2):
            weight = 1 if weights is None else weights[file]
            report.add("retrieval", value + crop, example=f"{file}@{crop}", file=f"{file}\u2028é", weight=weight)
    return report.close()


@pytest.fixture
def scored(api, node, running, tmp_path):
    """`scored(values)` gives a new run with these scores, and with `of` a further evaluation of that run."""

    def score(values, test_set="held-out", *, of=None, spec=None, **more):
        if of:
            api.call("POST", "/evaluations", 201, json={"checkpoint": f"{of}:final", "data": f"/data/{test_set}"})
        else:
            of, attempt = running(spec or {})
            node.measure(attempt, [100], "val/loss")
            node.save(attempt, 100)
            node.finish(attempt)
        attempt = f"{api.get('/evaluations', run_id=of)['items'][0]['id']}-1"
        scores = results(tmp_path / attempt, values).model_dump(mode="json")["scores"]
        api.service.store.upload(tmp_path / attempt / EXAMPLES, f"{node.work().launches[attempt]['prefix']}/{EXAMPLES}")
        evaluated = {"kind": "evaluated", "scores": scores, "samples": [], "test_set": test_set, **more}
        node.ship(attempt, {"kind": "started"}, evaluated)
        node.finish(attempt)
        return of

    return score


def test_the_interval_is_students_and_agrees_with_the_gates(tmp_path):
    for freedom in (1, 2, 5, 19, 1000, 2_000_000):
        assert student_reach(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-4)

    def difference(weights):
        both = results(tmp_path / "a", LEVELS, weights), results(tmp_path / "b", LEVELS + 0.02 + NOISE, weights)
        stored = ((tmp_path / name / EXAMPLES).read_bytes() for name in "ab")
        tallies = (read_tallies(raw[at : at + 999] for at in range(0, len(raw), 999))["retrieval"] for raw in stored)
        return paired(*tallies), both

    found, _ = difference(None)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(LEVELS + 0.02 + NOISE, LEVELS).confidence_interval()
    )
    found, (first, other) = difference(np.arange(1, 31))
    [check] = judge(resolve(SPEC | {"evaluation": {"baseline": "c1"}}).spec, other, first)
    assert found.value == pytest.approx(check.difference.value)
    assert found.high - found.low == pytest.approx(check.difference.high - check.difference.low, rel=0.05)


def test_models_are_paired_with_the_first_unless_that_would_mean_nothing(api, scored, capsys):
    first, better, same = scored(LEVELS), scored(LEVELS + 0.02 + NOISE), scored(LEVELS + NOISE - NOISE.mean())
    reply = api.get(
        "/comparison", of=[first, f"{better}:final", api.get("/evaluations", run_id=same)["items"][0]["id"]]
    )
    assert ([model["run_id"] for model in reply["models"]], reply["warnings"]) == ([first, better, same], [])
    comparing.show(Comparison.model_validate(reply))
    row = capsys.readouterr().out.splitlines()[-1]
    assert (row.split()[:2], row.count("better"), row.count("worse")) == (["retrieval", "highest"], 1, 0)

    for other, words in (
        (elsewhere := scored(LEVELS + 1, "another"), "were scored on different test sets"),
        (scored(LEVELS, None), "may have been scored on different test sets"),
        (scored(LEVELS[1:]), "other examples"),
    ):
        reply = api.get("/comparison", of=[first, other])
        assert (reply["scores"]["retrieval"]["differences"], words in reply["warnings"][0]) == ([None, None], True)
    coded = [scored(LEVELS, comparison_key=key) for key in "ab"]
    assert "another tokenizer or codec" in api.get("/comparison", of=coded)["warnings"][0]

    scored(LEVELS[:5], "common", of=first)
    scored(LEVELS[:5] - 1, "common", of=elsewhere, warnings=["the baseline has", "it has seen them"])
    reply = api.get("/comparison", of=[first, elsewhere])
    assert reply["scores"]["retrieval"]["differences"][1]["value"] == pytest.approx(-1)
    assert (reply["warnings"][0], "fewer than 20" in reply["warnings"][1]) == (f"{elsewhere}: it has seen them", True)

    api.service.store.delete(f"runs/{better}/evaluations")
    assert "missing or damaged" in api.get("/comparison", of=[first, better])["warnings"][0]
    assert "no scores yet" in api.get("/comparison", 422, of=[first, api.submit()])["detail"]
    assert "no such run" in api.get("/comparison", 422, of=[first, "rnothere"])["detail"]


def test_a_built_in_scorer_is_paired_across_codecs_but_not_across_encoders(api, scored):
    def entrant(encoder, codec):
        scorer = {"score": "frechet_audio_distance", "encoder": encoder, "name": "retrieval"}
        result = {**model.result, "comparison_key": codec}
        return model._replace(spec=merge(model.spec, {"evaluation": {"scorers": [scorer]}}), result=result)

    run_id = scored(LEVELS)
    with api.service.database.reading() as session:
        [model] = comparisons.choose(session, [run_id])
    for other, is_paired, words in (
        (entrant("a/clap", "mel"), True, "only their built-in scorers' scores are paired"),
        (entrant("a/whisper", "mimi"), False, "differ in the encoder or window of retrieval"),
    ):
        compared = comparisons.compare([entrant("a/clap", "mimi"), other], api.service.store, lambda: None)
        assert (compared.scores["retrieval"].differences[1] is not None) == is_paired
        assert words in compared.warnings[0]


def test_a_sorted_list_warns_of_mixed_test_sets_on_any_page_and_of_a_name_that_no_run_has(api, scored):
    def warnings(sort, **more):
        return " ".join(api.get("/runs", sort=sort, limit=1, **more).get("warnings", []))

    for shift in (0, 1):
        scored(LEVELS + shift, spec={"tags": ["alike"]})
    odd = scored(LEVELS - 1, "another", spec={"data": {"train": "/data/other"}})
    for sort in ("retrieval", "-primary", "val/loss"):
        assert f"from 2 different {'validation' if '/' in sort else 'test'} sets" in warnings(sort)
        assert f"and 1 more; {odd})" in warnings(sort)
        assert warnings(sort, tag="alike") == ""
    for key in "ab":
        scored(LEVELS, spec={"tags": ["cut"]}, comparison_key=key)
    assert "ways to encode and cut one" in warnings("primary", tag="cut")
    assert "did you mean 'val/loss'?" in warnings("val/los")
    assert "none of these runs has a value of 'psnr'" in warnings("psnr")
    assert warnings("name") == warnings("val/los", tag="none") == ""
    scored(LEVELS, spec={"tags": ["alike"], "train": {"early_stop": {}}})
    assert "not that of its best checkpoint" in warnings("val/loss", tag="alike")
    assert warnings("primary", tag="alike") == ""
