import json

from prometheus_client.parser import text_string_to_metric_families


def stream(api, run_id, last=None):
    reply = api.http.get(f"/runs/{run_id}/stream", headers={"Last-Event-ID": last} if last else {})
    assert reply.headers["content-type"].startswith("text/event-stream")
    frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in reply.text.split("\n\n") if frame]
    return [(frame["id"], frame["event"], json.loads(frame["data"])) for frame in frames]


def test_a_stream_resumes_after_any_of_its_events_with_nothing_lost_or_repeated(api, node, running):
    run_id, attempt = running()
    node.measure(attempt, [1, 2, 3])
    node.ship(attempt, {"kind": "logged", "text": "data: two\n\nlines"})
    node.finish(attempt, "failed", "fatal")
    events = stream(api, run_id)
    assert list(dict.fromkeys(kind for _, kind, _ in events)) == ["metrics", "log", "event", "end"]
    assert events[0][2]["series"]["train/loss"]["steps"] == [1, 2, 3]
    assert (events[1][2]["text"], events[-1][2]["state"]) == ("data: two\n\nlines", "failed")
    for number, (last, _, _) in enumerate(events[:-1]):
        assert stream(api, run_id, last) == events[number + 1 :]
    api.call("GET", f"/runs/{run_id}/stream", 422, headers={"Last-Event-ID": "7"})
    api.get("/runs/unknown/stream", 404)


def test_prometheus_sees_the_queue_the_states_the_devices_and_latency_by_route(api, running):
    run_id, _ = running({"resources": {"processes_per_node": 3}})
    api.submit()
    api.run(run_id)
    api.get("/nowhere", 404)
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    values = {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}
    assert values["dalsegno_queue_depth", "run"] == values["dalsegno_runs", "running"] == 1
    assert (values["dalsegno_devices", "a", "cpu"], values["dalsegno_devices_held", "a", "cpu"]) == (4, 3)
    assert values["dalsegno_request_seconds_count", "/runs/{run_id}", "200", "GET"] == 1
    assert values["dalsegno_request_seconds_count", "404", "other", "other"] == 1
