import json
import os
from collections import Counter
from pathlib import Path

import pytest

from dalsegno import Client, DalSegnoError
from dalsegno.api.listening import creation
from support.api import Api
from support.listening import HIGH, LOW, Listener, evaluated, rendered, side_of, tone, tones, two_runs
from support.nodes import PretendNode


@pytest.fixture
def local(tmp_path):
    """A node of a service on SQLite, for what does not depend on the database."""
    return PretendNode(Api(tmp_path, ""))


def create(api, a, b, status=201, headers=None, **more):
    return api.call("POST", "/listening-tests", status, json={"a": a, "b": b, **more}, headers=headers)


def captions(api, test):
    return sorted(pair["caption"] or "" for pair in api.get(f"/listening-tests/{test['id']}/pairs")["items"])


def sounds_stored(api):
    return list(api.service.store.list("listening"))


def test_only_a_models_own_sounds_of_one_example_are_paired(local):
    def samples(hertz, word):
        sound = tone(hertz)
        return {
            "speech-1.wav": (sound, f'"Hello" in the voice of x; heard as "{word}"', None),
            "bare.wav": (sound, None, None),
            "other-example.wav": (sound, word, None),
            "other-prompt.wav": (sound, "a caption that was cut", word),
            f"only-{word}.wav": (sound, "alone", None),
            "identical.wav": (tone(440), "the same", None),
            **dict.fromkeys(("sample-1-reference.wav", "codec-1.wav", "a.mid", "a.png"), (sound, "no", None)),
        }

    api, a = local.api, rendered(local, samples(LOW, "hello"))
    test = create(api, a, rendered(local, samples(HIGH, "yellow")))
    assert captions(api, test) == ["", '"Hello" in the voice of x']
    assert [warning.rpartition(" ")[2] for warning in test["warnings"]] == ["6", "1", "specs"]
    elsewhere = rendered(local, samples(HIGH, "yellow"), {"data": {"train": "/data/other"}})
    assert captions(api, create(api, a, elsewhere)) == ['"Hello" in the voice of x']


def test_of_a_checkpoints_evaluations_that_on_the_others_data_is_taken(local):
    api, (a, b) = local.api, (rendered(local, {}) for _ in "ab")
    ours, fitting = evaluated(local, f"{a}:100", tones(LOW, 2), "x"), evaluated(local, f"{b}:100", tones(HIGH, 2), "x")
    newer = evaluated(local, f"{b}:100", tones(HIGH, 2), "y")
    api.call("PUT", "/aliases/live", json={"checkpoint": f"{a}:100"})
    test = create(api, "@live", f"{b}:latest")
    assert (test["a"]["evaluation_id"], test["b"]["evaluation_id"], test["pairs"]) == (ours, fitting, 2)
    assert "the same --data" in create(api, ours, newer, 422)["detail"]


def test_what_cannot_be_a_test_is_refused_by_field_and_leaves_no_files(local, monkeypatch):
    api, (a, b) = local.api, two_runs(local, 2)
    twin, silent = rendered(local, tones(LOW, 2)), rendered(local, {"a.png": (b"", None, None)})

    def refusal(one, other):
        [error] = create(api, one, other, 422)["errors"]
        return f"{error['field']}: {error['message']}"

    assert refusal("rnone:5", b).startswith("a: there is no run")
    assert refusal(a, f"{b}:7").startswith(f"b: {b}:7 has no samples")
    assert refusal(a, f"{a}:100").startswith("b: it stands for the same samples")
    assert refusal(silent, b).startswith("a: none of its samples is a sound")
    assert "byte for byte" in refusal(a, twin)
    for limit, most in (("MOST_PAIRS", 1), ("MOST_BYTES", 3 * len(tone(LOW)))):
        with monkeypatch.context() as patch:
            patch.setattr(creation, limit, most)
            assert "may" in refusal(a, b)
    api.service.store.delete_object(f"runs/{b}/samples/step-00000100/sample-2.wav")
    assert refusal(a, b) == "b: its sample 'sample-2.wav' is missing from the store"
    api.service.sweep()
    assert (sounds_stored(api), api.get("/listening-tests")["items"]) == ([], [])


def test_nothing_that_a_listener_gets_tells_the_sides(local, monkeypatch):
    a, b = rendered(local, tones(LOW, 16)), rendered(local, tones(HIGH, 16, seconds=0.5))
    monkeypatch.setattr(creation, "new_seed", lambda: "fixed")
    test_id = create(local.api, a, b)["id"]
    one, other = (Listener(local.api, test_id, name) for name in ("one", "other"))
    orders, headers = [], set()
    for listener in (one, other):
        pairs = listener.pairs()
        replies = [[listener.fetch(pair[position]) for position in ("first", "second")] for pair in pairs]
        sides = ["".join(side_of(reply.content) for reply in both) for both in replies]
        assert Counter(sides) == {"ab": 8, "ba": 8}
        headers |= {str(reply.headers) for both in replies for reply in both}
        order = [pair.pop("caption") for pair in pairs]
        orders.append((order, dict(zip(order, sides, strict=True)), pairs))
    assert len(headers) == 1 and "no-store" in headers.pop()
    assert [ours == theirs for ours, theirs in zip(*orders, strict=True)] == [False, False, True]

    def seen():
        return [one.fetch(url).text for url in (one.path, "/listening-tests", "/audit?action=listening")]

    one.vote(lambda _: "a")
    before = seen()
    one.vote(lambda _: "b")
    assert seen() == before
    assert [(pair["caption"], pair["result"]) for pair in one.pairs()] == [(caption, None) for caption in orders[0][0]]
    one.call("GET", "/export", 409)


def test_votes_can_be_changed_until_their_listener_has_seen_the_results(api, node):
    test_id = create(api, *two_runs(node, 8))["id"]
    first = Listener(api, test_id, "first").vote(lambda _: "a").vote(lambda _: "b")
    second = Listener(api, test_id, "second").vote({"clip 1": "a", "clip 2": "tie"}.get)
    results = first.call("POST", "/finish")["results"]
    assert results["by_listener"] == {"first": {"a": 0, "b": 8, "ties": 0}, "second": {"a": 1, "b": 0, "ties": 1}}
    assert (results["votes"], results["decided"]) == ({"a": 1, "b": 8, "ties": 1}, 7)
    assert (results["preference"]["value"], results["preference"]["pairs"]) == ((6 + 0.5 + 0.75) / 8, 8)
    for pair in first.pairs():
        assert pair["result"]["first"] == side_of(first.fetch(pair["first"]).content)
        assert side_of(first.fetch(pair[pair["choice"]]).content) == "b"
    assert "would not be blind" in first.call("PUT", "/pairs/1/vote", 409, json={"choice": "tie"})["detail"]

    assert (second.call("GET")["results"], second.call("GET")["voted"]) == (None, {"first": 8, "second": 2})
    for number in (0, 9):
        second.call("PUT", f"/pairs/{number}/vote", 404, json={"choice": "tie"})
    first.call("POST", "/close")
    assert second.call("GET")["results"] == results
    second.call("PUT", "/pairs/1/vote", 409, json={"choice": "tie"})
    assert [one["by"] for one in api.get("/audit", action="listening.vote")["items"]] == ["second", "first"]


def test_only_its_projects_members_change_a_test(local):
    api, runs = local.api, two_runs(local, 1)
    outside = Listener(api, create(api, *runs)["id"], "outside").vote(lambda _: "a")
    api.call("PUT", "/projects/default", json={"members": ["inside"]})
    for method, path in (("PUT", "/pairs/1/vote"), ("POST", "/finish"), ("POST", "/close"), ("DELETE", "")):
        outside.call(method, path, 403, json={"choice": "tie"})
    assert "--project" in create(api, *runs, 403, outside.headers)["detail"]
    own = create(api, *runs, 201, outside.headers, project="theirs")
    assert api.get("/listening-tests", project="theirs")["items"] == [own]


def test_a_test_outlives_its_runs_and_gc_and_a_restore_brings_its_votes_back(api, node):
    a, b = rendered(node, tones(LOW, 2), step=30), rendered(node, tones(HIGH, 2), step=30)
    test_id = create(api, f"{a}:30", f"{b}:30")["id"]  # no checkpoint of that step is left
    api.call("POST", "/runs/delete", 204, json={"runs": [a, b]})
    for one in sounds_stored(api):
        os.utime(api.service.store.uri(one.key), (0, 0))
    api.call("POST", "/gc", json={"older_than_days": 0, "unknown": True})
    assert api.get("/storage")["size"] == api.get("/storage")["shared"]["listening"] == 4 * len(tone(LOW))
    listener = Listener(api, test_id, "listener").vote(lambda _: "b")
    before, backup = listener.call("POST", "/finish"), api.http.post("/backups").content
    assert api.call("POST", "/restore", content=backup)["warnings"] == []

    listener.call("DELETE", status=204)
    assert "no listening test" in (said := listener.call("GET", status=404)["detail"]) and "listener deleted" in said
    assert list(api.call("POST", "/gc?dry_run=true")["sizes"]) == ["leftover"]
    api.service.sweep()
    assert sounds_stored(api) == []
    [warning] = api.call("POST", "/restore", content=backup)["warnings"]
    assert f"the sounds of listening test {test_id} are gone" in warning
    assert listener.call("GET") == before
    for path in ("/pairs/1/first", "/export"):
        assert "gone from the store" in listener.call("GET", path, 404)["detail"]


def test_gc_leaves_the_sounds_of_a_test_that_is_being_made(local):
    store = local.api.service.store
    for name in ("new", "old"):
        store.write(f"listening/l{name}/sound", b"sound")
    os.utime(store.uri("listening/lold/sound"), (0, 0))
    assert local.api.call("POST", "/gc")["items"] == []
    assert [one["name"] for one in local.api.call("POST", "/gc", json={"unknown": True})["items"]] == ["listening/lold"]


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.slow)])
def test_the_export_is_read_by_audio_diffusion_as_the_pairs_that_were_preferred(tmp_path, request, store):
    from support.audio_diffusion import open_data

    api = Api(tmp_path, "", **{"store_url": request.getfixturevalue("s3")} if store == "s3" else {})
    runs = two_runs(PretendNode(api), 5)
    with api.served() as http, Client(str(http.base_url), "admin") as client:
        test = client.create_listening_test(*runs, question="Higher?")
        for pair in client.listening_pairs(test.id):
            assert sorted(map(side_of, client.listening_sounds(pair))) == ["a", "b"]
            client.vote(test.id, pair.number, "tie")
        client.finish_listening_test(test.id)
        with pytest.raises(DalSegnoError, match="no pair has more votes"):
            client.export_listening_test(test.id, tmp_path / "votes")
        Listener(api, test.id, "one").vote({"clip 1": "b", "clip 2": "a", "clip 3": "a", "clip 4": "tie"}.get)
        Listener(api, test.id, "other").vote({"clip 1": "b", "clip 3": "b"}.get)
        assert [client.close_listening_test(test.id)] == client.listening_tests()
        manifest = client.export_listening_test(test.id, tmp_path / "votes")
        with pytest.raises(DalSegnoError, match="already there"):
            client.export_listening_test(test.id, tmp_path / "votes")

    [split] = open_data(tmp_path, manifest, tuning="ipo").corpus.train
    read = {
        one.facts["text"]: (
            one.facts["kind"],
            *(side_of(Path(one.entry.files[role].uri).read_bytes()) for role in ("audio", "rejected")),
            round(one.facts["weight"], 2),
        )
        for one in split.examples
    }
    assert read == {"tune 1": ("pairs", "b", "a", 0.67), "tune 2": ("pairs", "a", "b", 0.5)}
    assert [json.loads(line)["group"] for line in manifest.read_text().splitlines()] == ["clip 1", "clip 2"]
