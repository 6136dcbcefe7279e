"""Requests that schemathesis makes up from the OpenAPI document, against a service that holds one of everything."""

import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.generation import GenerationMode

from support.nodes import SPEC

pytestmark = pytest.mark.slow
EXAMPLES = 12  # of each kind, valid and not, for each route
DATA = {"fingerprint": "abc", "sources": [], "skipped": [], "skipped_count": 0}


@pytest.fixture
def known(api, node):
    """Real values for what the routes look up, without which most requests would end at a 404."""
    ended = api.submit()
    node.work().ship(attempt := f"{ended}-1", {"kind": "started", "total_steps": 100, "data": DATA})
    node.measure(attempt, range(1, 101))
    node.save(attempt, 100)
    node.finish(attempt)
    evaluation = api.get("/evaluations")["items"][0]["id"]
    node.work().score(evaluation, 0.5, True)
    api.call("PUT", "/aliases/a", json={"checkpoint": f"{ended}:100"})  # which also keeps the run from being deleted
    names = dict.fromkeys(("run_id", "job_id"), ended) | dict.fromkeys(("ref", "checkpoint"), f"{ended}:100")
    return names | {"evaluation_id": evaluation, "name": "a", "spec": SPEC}


def test_no_request_is_answered_with_an_error_of_the_services_own(api, known):
    """The chores are not running, so no webhook that is made up here is ever called."""
    schema = schemathesis.openapi.from_dict(api.app.openapi())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 50
    for operation in sorted(operations, key=lambda one: one.method.upper() == "DELETE"):
        for mode in (GenerationMode.POSITIVE, GenerationMode.NEGATIVE):
            if operation.body or any(True for _ in operation.iter_parameters()) or mode is GenerationMode.POSITIVE:
                try_out(api, operation.as_strategy(generation_mode=mode), known)


def try_out(api, cases, known):
    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.booleans())
    def send(case, is_real):
        for values in (case.path_parameters, case.body) if is_real else ():
            if isinstance(values, dict):
                values.update({name: known[name] for name in values.keys() & known})
        request = case.as_transport_kwargs(base_url="http://testserver")
        headers = {name: value.encode("latin-1", "replace") for name, value in request["headers"].items()}
        headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        body = request.get("data") or (None if "json" not in request else json.dumps(request["json"]))
        reply = api.http.request(
            request["method"], request["url"], params=request["params"], headers=headers, content=body
        )
        assert reply.status_code < 500, reply.text

    send()
