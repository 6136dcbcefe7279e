import shutil

import pytest

from dalsegno.documents import merge
from support.nodes import SPEC, PretendNode
from support.reference import case_folder


def refusal(api, spec):
    reply = api.http.post("/runs", json=spec)
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert api.get("/runs")["items"] == []
    return {error["field"]: error["message"] for error in reply.json()["errors"]}


def test_bad_specs_are_refused_by_field_and_queue_nothing(api):
    for change, field, words in [
        ({"optimiser": {}}, "optimiser", "did you mean 'optimizer'?"),
        ({"train": {"steps": "many"}}, "train.steps", "valid integer"),
        ({"model": {"heads": 5}}, "model.width", "64 is not divisible by model.heads (5)"),
        ({"model": {"clip_frames": 66}}, "model.clip_frames", "not divisible by model.patch_frames"),
        ({"resources": {"processes_per_node": 5}}, "train.micro_batches", "5 ranks"),
        ({"data": {"train": "/data/../etc"}}, "data.train", "outside the data roots"),
        ({"data": {"train": "/database"}}, "data.train", "outside the data roots"),
        ({"init_from": "/etc"}, "init_from", "outside the data roots"),
        ({"init_from": "@absent"}, "init_from", "no alias"),
        ({"name": "a\0b"}, "name", "other than text"),
    ]:
        assert words in refusal(api, merge(SPEC, change))[field]


def test_yaml_is_taken_and_its_syntax_errors_name_the_line(api):
    run = api.call("POST", "/runs", 201, content="method: audio_ssl\ndata: {train: /data/a}\noptimizer: {lr: 1e-4}")
    assert (run["state"], run["step"], run["spec"]["optimizer"]["lr"]) == ("queued", 0, 1e-4)
    assert "line 2" in api.call("POST", "/runs", 422, content="method: a\nmethod: b")["detail"]
    api.call("POST", "/runs", 413, content="#" * 300_000)


def test_a_dry_run_gives_a_spec_that_can_be_submitted(api):
    plan = api.call("POST", "/runs?dry_run=true", json=merge(SPEC, {"resources": {"processes_per_node": 3}}))
    assert (plan["global_batch"], plan["parameters"] > 0, api.get("/runs")["items"]) == (12, True, [])
    assert "do not split evenly over 3 ranks" in plan["warnings"][0]
    assert api.call("POST", "/runs", 201, json=plan["spec"])["spec"] == plan["spec"]


def test_an_idempotency_key_gives_one_run_and_refuses_another_body(api):
    key = {"Idempotency-Key": "nightly"}
    first = api.call("POST", "/runs", 201, json=SPEC, headers=key)
    assert api.call("POST", "/runs", 200, json=SPEC, headers=key)["id"] == first["id"]
    api.call("POST", "/runs", 409, json=SPEC | {"seed": 1}, headers=key)


def test_runs_are_filtered_and_paged_newest_first(api):
    ids = [
        api.submit({"name": f"take {n}%", "tags": ["odd"] if n % 2 else [], "project": f"p{n // 3}"}) for n in range(5)
    ]
    api.call("POST", f"/runs/{ids[0]}/cancel")

    def found(**filters):
        return [run["id"] for run in api.get("/runs", **filters)["items"]]

    first = api.get("/runs", limit=3)
    api.submit()
    assert [run["id"] for run in first["items"]] + found(cursor=first["next_cursor"]) == ids[::-1]
    assert found(tag="odd", project="p0") == [ids[1]]
    assert found(state="cancelled") == [ids[0]]
    assert found(q="TAKE 4%") == [ids[4]]
    assert found(q="take _") == found(owner="nobody") == []
    assert api.get("/runs", 422, cursor="x")["errors"][0]["field"] == "cursor"


@pytest.fixture
def release(tmp_path):
    (tmp_path / "release").mkdir()
    shutil.copy(case_folder("audio_ssl") / "args.json", tmp_path / "release")
    (tmp_path / "release" / "model.safetensors").touch()
    return str(tmp_path / "release")


def test_the_model_comes_from_init_from_and_may_not_contradict_it(api, release):
    assert (
        "contradicts init_from"
        in refusal(api, merge(SPEC, {"init_from": release, "model": {"depth": 7}}))["model.depth"]
    )
    assert api.run(api.submit({"init_from": release}))["spec"]["model"]["sample_rate"] == 24_000


def test_a_model_that_only_the_nodes_see_is_taken_from_their_check(api, node):
    run_id = api.submit({"init_from": "/data/release"})
    assert node.send(f"checks/{run_id}/claim")["locations"] == {
        "init_from": "/data/release",
        "data.train": "/data/music",
    }
    node.send(f"checks/{run_id}", problems=[], origin=["audio_ssl", {"width": 128}, []])
    assert node.work().launches[f"{run_id}-1"]["spec"]["model"]["width"] == 128


def test_methods_describe_themselves(api):
    for listed in api.get("/methods")["items"]:
        method = api.get(f"/methods/{listed['name']}")
        assert "tiny" in method["presets"]
        assert method["scores"]
        assert method["schema"]["$defs"]["Resources"]["properties"]["nodes"]["description"]
    assert "did you mean 'audio_ssl'" in api.get("/methods/audio-ssl", 404)["detail"]


def test_the_dry_run_estimates_memory_and_warns_when_no_device_has_it(api):
    def plan(*layers):
        large = {"method": "audio_diffusion", "preset": "large", "data": {"train": "/data/music"}}
        return api.call("POST", "/runs?dry_run=true", json=merge(large, *layers))

    def is_short(found):
        return any("a rank needs about" in warning for warning in found["warnings"])

    alone = {"resources": {"nodes": 1, "processes_per_node": 1}}
    assert not is_short(plan(alone))
    PretendNode(api, "small", gpus=8, gpu_gb=8)
    assert is_short(plan(alone))
    PretendNode(api, "large", gpus=8, gpu_gb=plan(alone)["memory_gb"] + 1)
    assert not is_short(plan(alone))
