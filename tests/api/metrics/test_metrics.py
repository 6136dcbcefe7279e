import math

import numpy as np
from sqlalchemy import event

from dalsegno.api.access import auth
from dalsegno.api.metrics import metrics


def post(api, run_id, steps, values, name="mine", status=200):
    body = {"series": {name: {"steps": list(map(int, steps)), "values": list(values)}}}
    return api.call("POST", f"/runs/{run_id}/metrics", status, json=body)


def read(api, run_id, name="mine", **params):
    return api.get(f"/runs/{run_id}/metrics", names=name, **params)["series"][name]


def test_the_last_value_for_a_step_wins_in_any_order_of_writes(api):
    run_id, rng, expected = api.submit(), np.random.default_rng(0), {}
    for size in rng.choice([1, 30, 700, 5000], 25):
        steps, values = rng.integers(12_000, size=size).tolist(), rng.normal(size=size).tolist()
        post(api, run_id, steps, values)
        expected |= dict(zip(steps, values, strict=True))
    series = read(api, run_id, max_points=20_000)
    assert list(zip(series["steps"], series["values"], strict=True)) == sorted(expected.items())
    assert read(api, run_id, from_step=100, to_step=200)["steps"] == [n for n in sorted(expected) if 100 <= n <= 200]
    assert api.run(run_id)["latest"] == {"mine": expected[max(expected)]}


def test_buckets_keep_every_spike_and_count_what_is_not_finite(api):
    run_id, values = api.submit(), np.random.default_rng(0).random(50_000).tolist()
    values[7], values[31_337], values[49_999], values[20_000], values[20_001] = -5, 100, 7, "NaN", "Infinity"
    for start in range(0, 50_000, 9_950):
        post(api, run_id, range(start, min(start + 9_950, 50_000)), values[start : start + 9_950])
    truth = np.array(values, float)
    for most, first, last in ((100, 0, 49_999), (100, 5, 40_000), (5000, 0, 49_999), (1, 0, 49_999)):
        series = read(api, run_id, max_points=most, from_step=first, to_step=last)
        assert 0.5 * most <= len(series["steps"]) <= most
        for n, (start, stop) in enumerate(zip(series["steps"], [*series["steps"][1:], last + 1], strict=True)):
            finite = truth[start:stop][np.isfinite(truth[start:stop])]
            assert (series["min"][n], series["max"][n]) == (finite.min(), finite.max())
            assert math.isclose(series["values"][n], finite.mean())
            assert series["nonfinite"][n] == stop - start - len(finite)
        assert series["steps"][0] == first


def test_non_finite_numbers_are_strings_both_ways(api):
    run_id, values = api.submit(), ["NaN", "Infinity", "-Infinity", 1e308, 1e308, "NaN"]
    post(api, run_id, range(6), values)
    assert read(api, run_id) == {"steps": list(range(6)), "values": values}
    assert read(api, run_id, max_points=2)["values"] == ["NaN", 1e308]
    assert api.run(run_id)["latest"] == {"mine": "NaN"}


def test_a_cursor_gives_only_what_is_new_even_once_it_is_sealed(api):
    run_id = api.submit()
    post(api, run_id, range(10), range(10))
    cursor = api.get(f"/runs/{run_id}/metrics")["cursor"]
    assert read(api, run_id, cursor=cursor)["steps"] == []
    post(api, run_id, range(10, 900), range(10, 900))
    post(api, run_id, [3], [-1])
    assert read(api, run_id, cursor=cursor)["steps"] == [3, *range(10, 900)]


def test_a_resume_withdraws_the_trainers_later_points_and_keeps_the_users(api, node, running):
    run_id, attempt = running()
    node.measure(attempt, range(1, 700))
    node.measure(attempt, range(700, 710))
    post(api, run_id, [650], [1])
    cursor = api.get(f"/runs/{run_id}/metrics")["cursor"]
    node.finish(attempt, "failed", "crash")
    node.work().start(f"{run_id}-2", step=600)
    assert (api.run(run_id)["step"], api.run(run_id)["latest"]) == (600, {"mine": 1, "train/loss": 600})
    node.measure(f"{run_id}-2", [601], value=lambda step: -1)

    update = api.get(f"/runs/{run_id}/metrics", cursor=cursor)
    assert (update["rewind_to"], update["series"]["train/loss"]) == (600, {"steps": [601], "values": [-1]})
    assert "rewind_to" not in api.get(f"/runs/{run_id}/metrics", cursor=update["cursor"])
    assert read(api, run_id, "train/loss")["steps"] == list(range(1, 602))
    assert read(api, run_id)["steps"] == [650]


def test_the_trainers_series_and_uneven_columns_are_refused(api, node, running):
    run_id, attempt = running()
    node.measure(attempt, [1], "train/momentum")
    for name in ("train/momentum", "val/loss"):
        post(api, run_id, [1], [1], name, 409)
    assert post(api, run_id, [1, 2], [1], status=422)["errors"][0]["field"] == "series.mine"
    assert post(api, run_id, [-1], [1], status=422)["errors"][0]["field"] == "series.mine.steps.0"


def test_records_that_are_shipped_twice_count_once(api, node, running):
    run_id, attempt = running()
    for first, lines in ((0, "ab"), (0, "ab"), (1, "bc")):
        records = [{"kind": "logged", "text": line} for line in lines]
        node.send(
            f"attempts/{attempt}/journal", chunks=[{"stream": "log", "rank": 0, "first": first, "records": records}]
        )
    assert [line["text"] for line in api.get(f"/runs/{run_id}/logs")["items"]] == ["a", "b", "c"]
    assert api.get(f"/runs/{run_id}/logs", rank=1)["items"] == []


def test_gpu_readings_are_filed_under_the_current_step(api, node, running):
    run_id, attempt = running()
    node.measure(attempt, [7])
    node.ship(attempt, {"kind": "device_readings", "values": {"gpu/utilisation/a": 0.9}})
    assert read(api, run_id, "gpu/utilisation/a") == {"steps": [7], "values": [0.9]}


def test_a_poll_takes_no_more_statements_for_many_series_than_for_one(api, monkeypatch):
    monkeypatch.setattr(auth, "REMEMBERED_SECONDS", math.inf)  # or a slow poll also looks its token up again

    def statements_of_a_poll(names):
        run_id, statements = api.submit(), []
        for name in names:
            post(api, run_id, range(600), range(600), name)
        cursor = api.get(f"/runs/{run_id}/metrics")["cursor"]
        for name in names:
            post(api, run_id, [600], [1], name)
        event.listen(api.service.database.engine, "before_cursor_execute", lambda *about: statements.append(about))
        update = api.get(f"/runs/{run_id}/metrics", cursor=cursor)["series"]
        assert update == {name: {"steps": [600], "values": [1]} for name in names}
        return len(statements)

    assert statements_of_a_poll("a") == statements_of_a_poll("abcde") > 0


def test_a_run_takes_only_so_many_series_of_the_users_own(api, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_OWN_SERIES", 2)
    run_id = api.submit()
    for name, status in (("a", 200), ("b", 200), ("c", 422), ("a", 200)):
        post(api, run_id, [1], [1], name, status)
    assert api.run(run_id)["latest"] == {"a": 1, "b": 1}
