from dalsegno import Client
from dalsegno.spec import read_spec
from dalsegno.training.starters import write_starter


def test_a_method_goes_on_bit_equal_after_a_kill_and_lists_its_batches(embedded, tmp_path):
    [file] = write_starter("method", tmp_path / "mine")
    spec = read_spec(file, ["train.steps=40", "checkpoint.every_steps=10", "evaluation.when=never"])
    embedded.start()
    client = Client(embedded.url, embedded.command("tokens", "create", "coder", "--run-code").stdout.strip())
    calm = embedded.wait_for_state(client.submit(spec).id, "succeeded").id

    embedded.inject(hold=25)
    troubled = client.submit(spec).id
    embedded.wait(troubled, lambda run: run.step == 24 and 20 in embedded.steps_saved(troubled), "step 24")
    embedded.rank(1).kill()
    embedded.inject()
    embedded.wait_for_state(troubled, "succeeded")

    one, other = (client.metrics(run, ["train/loss"]).series["train/loss"].values for run in (calm, troubled))
    assert len(one) == 40 and one == other
    assert "[16000]" in embedded.command("batch", troubled, 7, "--decoded", COLUMNS="300").stdout
    assert "--trust-code" in embedded.command("export", f"{calm}:latest", tmp_path / "model", status=1).stderr
    embedded.command("export", f"{calm}:latest", tmp_path / "model", "--trust-code")
