import pytest

from support.nodes import SPEC

FAD = {"score": "frechet_audio_distance", "encoder": "lab/ears"}
SOUND = SPEC | {"method": "audio_diffusion"}
pytestmark = pytest.mark.parametrize("api", ["sqlite"], indirect=True)


@pytest.fixture
def checkpoint(node, running):
    run_id, attempt = running(SOUND)
    node.save(attempt, 10)
    return f"{run_id}:10"


def test_a_node_is_asked_for_the_encoders_that_will_be_loaded(api, node):
    def asked(*layers):
        return node.send(f"checks/{api.submit(SOUND, {'evaluation': {'scorers': [FAD]}}, *layers)}/claim")["encoders"]

    assert asked() == [["evaluation.scorers.0.encoder", "lab/ears", "audio"]]
    assert asked({"evaluation": {"when": "never"}}) == []


def test_runs_with_other_encoders_share_no_answer(api, node):
    absent, present = (api.submit(SOUND, {"evaluation": {"scorers": [FAD | {"encoder": name}]}}) for name in "ab")
    api.tick()
    node.send(f"checks/{absent}", problems=[{"field": "evaluation.scorers.0.encoder", "message": "cannot load 'a'"}])
    assert [api.run(run_id)["state"] for run_id in (absent, present)] == ["failed", "queued"]


def test_a_member_with_no_right_to_run_code_may_ask_for_a_built_in_scorer_in_two_processes(api, node, checkpoint):
    member, body = api.headers_of("plain", run_code=False), {"checkpoint": checkpoint, "scorers": [FAD], "processes": 2}
    evaluation = api.call("POST", "/evaluations", 201, json=body, headers=member)
    assert node.send(f"checks/{evaluation['id']}/claim")["encoders"][0][1] == "lab/ears"
    assert len(node.work().launches[f"{evaluation['id']}-1"]["devices"]) == 2
    api.call("POST", "/evaluations", 403, json=body | {"scorers": [FAD, "a:b"]}, headers=member)
    for changes, field, words in (
        ({"scorers": [FAD | {"encoder": "/models/ears"}]}, "scorers.0.encoder", "outside the data roots"),
        ({"scorers": [FAD | {"encoder": f"upload://{'0' * 64}/ears"}]}, "scorers.0.encoder", "was not uploaded here"),
        ({"scorers": [FAD | {"score": "kernel_video_distance"}]}, "scorers.0.score", "makes none"),
        ({"processes": 0}, "resources.processes_per_node", "greater than or equal to 1"),
    ):
        [error] = api.call("POST", "/evaluations", 422, json=body | changes, headers=member)["errors"]
        assert (error["field"], words in error["message"]) == (field, True), error
