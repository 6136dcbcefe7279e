"""What a CI job does."""

import json
from xml.etree import ElementTree

import pytest

from dalsegno.storage.store import open_store
from support.cluster import TOKEN
from support.receiver import Receiver
from support.waiting import until

pytestmark = pytest.mark.slow


def test_a_ci_job_gets_verdicts_reports_and_a_promotion_with_no_torch(production, tmp_path):
    (tmp_path / "no-torch").mkdir()
    (tmp_path / "no-torch" / "torch.py").write_text("raise ImportError('a CI job has no torch')")
    (tmp_path / "strict.yaml").write_text("- {score: retrieval, min: 0.999}\n- {score: effective_rank, min: 1}\n")
    client = production.start().client
    ci_token = client.create_token("ci", "member").token

    def evaluate(ref, *words, status):
        reports = ("--junit", tmp_path / "junit.xml", "--markdown", tmp_path / "verdict.md")
        ci = {"PYTHONPATH": str(tmp_path / "no-torch"), "DALSEGNO_TOKEN": ci_token}
        printed = production.command("evaluate", ref, *words, *reports, status=status, **ci)
        suite = ElementTree.parse(tmp_path / "junit.xml").getroot()[0]
        assert (suite.get("failures"), suite.get("errors")) == (str(int(status == 1)), str(int(status == 2)))
        return printed.stdout + printed.stderr, (tmp_path / "verdict.md").read_text()

    with Receiver() as receiver:
        secret = client.create_webhook(receiver.url, ["evaluation.ended"]).secret
        run_id = production.wait_for_state(production.submit(), "succeeded").id
        assert "no alias '@production'" in evaluate(f"{run_id}:latest", "--baseline", "@production", status=2)[
            1
        ].replace("\u200b", "")

        # The same weights, exported and registered as if they came from elsewhere.
        production.command("export", f"{run_id}:latest", tmp_path / "elsewhere")
        registered = json.loads(production.command("register", "audio_ssl", tmp_path / "elsewhere", "--json").stdout)
        client.alias("production", registered["id"])
        printed, report = evaluate(f"{run_id}:latest", "--baseline", "@production", "--promote", "production", status=0)
        assert "Verdict: passed" in printed
        assert "| passed | retrieval: max_regression 0 |" in report
        latest = client.checkpoint("@production")
        assert (latest.run_id, latest.lineage.data_fingerprint) == (run_id, client.run(run_id).data.fingerprint)

        data = production.spec()["data"]["train"]
        _, report = evaluate(
            registered["id"], "--data", data, "--gate", tmp_path / "strict.yaml", "--promote", "production", status=1
        )
        assert "is below 0.999" in report
        assert [move.by for move in client.alias_history("production")] == ["ci", "admin"]
        until(lambda: len(receiver.requests) == 2, "the webhooks")
        assert [json.loads(body)["data"]["verdict"] for body, _ in receiver.requests] == ["passed", "failed"]

    production.command("export", "@production", tmp_path / "promoted")
    card = (tmp_path / "promoted" / "README.md").read_text()
    assert all(fact in card for fact in (run_id, latest.lineage.data_fingerprint, "torch 2", "| retrieval | 0."))

    store = open_store(production.environment["DALSEGNO_STORE_URL"])
    jobs = [client.run(run_id), *client.evaluations()]
    everything = [store.read(stored.key).decode(errors="ignore") for stored in store.list()]
    everything += [production.log("api"), production.log("a"), card, *(job.model_dump_json() for job in jobs)]
    everything += [line.text for job in jobs for line in client.logs(job.id)]
    for hidden in (TOKEN, ci_token, secret, production.environment["AWS_SECRET_ACCESS_KEY"]):
        assert not any(hidden in text for text in everything)
