import re
import signal

import httpx
import pytest

from support.cluster import TOKEN, Cluster
from support.nodes import SPEC
from support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("all", signal.SIGTERM, 0), ("one", signal.SIGKILL, 1), ("all", signal.SIGKILL, -9)],
)
def test_several_processes_serve_one_port_and_end_together(postgres, tmp_path, victim, number, status):
    with Cluster(tmp_path, SPEC, {"DALSEGNO_DATABASE_URL": postgres.new_database()}) as cluster:
        cluster.start_api(flags=["--processes", "2"])
        run_id, seen = cluster.client.submit(SPEC).id, set()

        def both_have_answered():
            with httpx.Client(base_url=cluster.url, headers={"Authorization": f"Bearer {TOKEN}"}) as own:
                assert own.get(f"/runs/{run_id}").json()["state"] == "queued"
                seen.update(re.findall(r'dalsegno_request_seconds_count{.*process="(\d)"', own.get("/metrics").text))
            return seen == {"0", "1"}

        until(both_have_answered, "both processes to answer")
        serving = cluster.descendants("api")
        (cluster.processes["api"] if victim == "all" else serving[0]).send_signal(number)
        assert cluster.processes["api"].wait(60) == status
        until(lambda: all(not one.is_running() or one.status() == "zombie" for one in serving), "them to end")
        assert ("ended with status -9" in cluster.log("api")) == (victim == "one")


def test_sqlite_is_refused_several(tmp_path):
    with Cluster(tmp_path, SPEC) as cluster:
        cluster.spawn("api", "api", "--processes", "2")
        assert cluster.processes["api"].wait(60) == 1
        assert "PostgreSQL" in cluster.log("api")
