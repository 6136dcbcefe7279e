"""Evaluations that a pretend node carries out, with the results that a test chooses."""

import json

from dalsegno.wire.journal import EXAMPLES

FILES = 30


def evaluate(api, node, ref, value=0.5, *, score="retrieval", outcomes=(), samples=None, warnings=(), **request):
    """A `value` of None fails it. `samples` are captions by name; each is also the text of its sample."""
    evaluation_id = api.call("POST", "/evaluations", 201, json={"checkpoint": ref, **request})["id"]
    attempt, store = f"{evaluation_id}-1", api.service.store
    prefix = node.work().launches[attempt]["prefix"]
    if value is None:
        node.finish(attempt, "failed", "fatal")
        return evaluation_id
    rows = ({"score": score, "file": f"{n}", "example": f"{n}", "value": value, "weight": 1} for n in range(FILES))
    store.write(f"{prefix}/{EXAMPLES}", "\n".join(map(json.dumps, rows)).encode())
    files = {f"{name}.txt": caption for name, caption in (samples or {}).items()}
    for name, caption in files.items():
        store.write(f"{prefix}/samples/{name}", caption.encode())
    result = {
        "kind": "evaluated",
        "scores": {score: {"value": value, "low": value - 0.05, "high": value + 0.05, "n": FILES}},
        "samples": [{"name": name, "media_type": "text/plain", "caption": caption} for name, caption in files.items()],
        "checks": [{"score": score, "rule": "min", "limit": 0, "passed": one, "message": "why"} for one in outcomes],
        "warnings": list(warnings),
        "test_set": request.get("data", "held-out").rpartition("/")[2],
    }
    node.ship(attempt, {"kind": "started"}, result)
    node.finish(attempt)
    return evaluation_id
