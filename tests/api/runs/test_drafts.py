from datetime import timedelta

import pytest

from dalsegno.api.db.tables import PathCheck
from dalsegno.code.packing import pack
from dalsegno.documents import merge
from dalsegno.wire.protocol import CHECK_TASK
from support.nodes import SPEC, PretendNode
from support.packages import write


def ask(api, *layers, status=201, **options):
    return api.call("POST", "/path-checks", status, json={"spec": merge(SPEC, *layers)}, **options)


def sent(api, after=0):
    return [subject for task, _, subject in api.tick(after) if task == CHECK_TASK]


def test_a_worker_is_asked_about_paths_until_it_answers(api):
    assert ask(api)["is_pending"] is False  # with no worker
    node = PretendNode(api)
    sent(api)
    check = ask(api)
    assert check["is_pending"] and [check["id"] in sent(api, after) for after in (0, 0, 4)] == [True, False, True]
    assert [*node.send(f"checks/{check['id']}/claim")["locations"].values()] == ["/data/music"]
    node.send(f"checks/{check['id']}", problems=(problems := [{"field": "data.train", "message": "gone"}]))
    assert api.get(f"/path-checks/{check['id']}") == check | {"is_pending": False, "node": "a", "problems": problems}
    assert check["id"] not in sent(api, 4)
    assert api.get("/runs")["items"] == []


def test_an_unanswered_check_is_given_up_and_then_forgotten(api, node):
    check = ask(api)["id"]
    with api.service.database.deciding() as session:
        session.get(PathCheck, check).asked_at -= timedelta(hours=1)
    assert (sent(api), api.get(f"/path-checks/{check}")["is_pending"]) == ([], False)
    ask(api)
    api.get(f"/path-checks/{check}", 404)


def test_no_worker_is_asked_about_what_could_not_run(api, node, tmp_path):
    assert ask(api, {"data": {"train": "/elsewhere"}}, status=422)["errors"][0]["field"].startswith("data.train")
    code = pack(write(tmp_path / "code", {"train.py": "pass"}))
    api.http.headers |= api.headers_of("coder", run_code=True)

    def check(entry, status):
        spec = {"method": "script", "code": code.digest, "script": {"entry": entry}}
        return api.call("POST", "/path-checks", status, json={"spec": spec}).get("detail")

    assert "no code" in check("train.py", 422)
    api.call("PUT", f"/code/{code.digest}", content=code.content)
    assert "did you mean 'train.py'" in check("trian.py", 422)
    assert check("train.py", 201) is check("installed.module", 201) is None
    with api.service.database.reading() as session:
        assert session.query(PathCheck).count() == 2


def test_a_run_that_no_node_could_hold_is_warned_of(api):
    def warning(**resources):
        spec = merge(SPEC, {"resources": resources, "train": {"micro_batches": 8}})
        warnings = api.call("POST", "/runs?dry_run=true", json=spec)["warnings"]
        return "".join(one for one in warnings if one.startswith("resources"))

    assert warning(processes_per_node=8) == ""  # a cluster with no nodes may yet get any
    PretendNode(api, slots=4)
    api.call("POST", "/nodes/a/drain")
    assert warning(processes_per_node=4) == warning(processes_per_node=8, min_ranks=2) == ""
    assert "the largest node has 4" in warning(processes_per_node=8)
    assert "only 1 node of that size" in warning(nodes=2)
    assert "no node has any" in warning(device="cuda")


@pytest.mark.parametrize("field", ["fork_from", "init_from", "evaluation.baseline"])
def test_a_draft_leaves_out_a_checkpoint_once_that_is_deleted(api, node, running, field):
    parent, attempt = running()
    node.save(attempt, 10)
    node.finish(attempt, "failed", "fatal")
    ref = f"{parent}:10"
    child = api.submit({field: ref} if "." not in field else {"evaluation": {"baseline": ref}})
    draft = api.get(f"/runs/{child}/draft")
    assert not draft["warnings"]
    assert api.call("POST", "/runs?dry_run=true", json=draft["spec"])["spec"] == api.run(child)["spec"]
    api.call("POST", f"/runs/{child}/cancel")
    api.call("DELETE", f"/runs/{parent}", 204)
    draft = api.get(f"/runs/{child}/draft")
    assert [warning.partition(":")[0] for warning in draft["warnings"]] == [field]
    api.call("POST", "/runs", 201, json=draft["spec"])


def test_what_only_followed_from_other_values_goes_on_following_in_a_draft(api, tmp_path):
    api.http.headers |= api.headers_of("coder", run_code=True)
    write(tmp_path / "code", {"train.py": "", "eval.py": ""})
    code = pack(tmp_path / "code")
    api.call("PUT", f"/code/{code.digest}", content=code.content)

    def changed(first, change):
        run = api.call("POST", "/runs", 201, json=first)
        draft = api.get(f"/runs/{run['id']}/draft")["spec"]
        return api.call("POST", "/runs?dry_run=true", json=merge(draft, change))["spec"]

    script = {"method": "script", "code": code.digest, "script": {"entry": "train.py"}}
    scored = {"evaluation": {"entry": "eval.py", "scores": {"accuracy": "highest"}}}
    spec = changed(script, scored)
    assert spec["evaluation"]["when"] == "final"
    assert (spec["checkpoint"]["best_by"], spec["checkpoint"]["best_is"]) == ("accuracy", "highest")
    assert changed(merge(script, scored, {"evaluation": {"when": "never"}}), {})["evaluation"]["when"] == "never"

    composer = {"method": "composer", "data": {"train": "/data/midi"}, "optimizer": {"lr_factor": 1}}
    assert changed(composer, {"model": {"width": 64}})["optimizer"]["lr"] == pytest.approx(0.1 / 8)
