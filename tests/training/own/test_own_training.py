import shutil
from fnmatch import fnmatch

import numpy as np
import pytest

import dalsegno
from dalsegno import media
from dalsegno.errors import DalSegnoError, DataError, SpecError
from dalsegno.spec import Parent, resolve_fork
from dalsegno.spec.registry import UntrustedCode
from dalsegno.training.checkpoints.folders import StoredModel
from dalsegno.training.checkpoints.inference import export
from dalsegno.training.launch.failures import describe
from support.own_code import LINE
from support.training import resolved

TRANSFORMER = """
import transformers

class Tied(Line):
    def load(self, path, training):
        return {"input_ids": torch.randint(16, (6,))}

    def model(self):
        return transformers.AutoModelForCausalLM.from_pretrained(FOLDER)

    def loss(self, model, batch):
        return model(**batch, labels=batch["input_ids"]).loss
"""


def resumed(mine, run, *layers):
    shutil.copytree(run.checkpoints[3], mine.folder / "again" / "checkpoints" / run.checkpoints[3].name)
    return mine.train("again", *layers)


def test_global_draws_give_one_curve_on_any_ranks_and_across_a_resume(own):
    mine = own()
    run = mine.train()
    losses = run.series("train/loss")
    again = resumed(mine, run, {"train": {"loader_workers": 5}})
    assert again.series("train/loss") == {step: losses[step] for step in (4, 5, 6)}
    for parallel in ("ddp", "fsdp"):
        spread = mine.train(parallel, {"train": {"parallel": parallel}}, ranks=2)
        assert spread.series("train/loss") == pytest.approx(losses, rel=1e-5)
    score = run.scores["loss"]
    assert score["n"] == 20 and score["low"] < score["value"] < score["high"]


def test_a_pretrained_model_with_tied_weights_resumes_exactly(own, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).bfloat16().save_pretrained(tmp_path / "gpt")
    mine = own(LINE + TRANSFORMER.replace("FOLDER", repr(str(tmp_path / "gpt"))), {"method": "mine:Tied"})
    run = mine.train()
    assert resumed(mine, run).series("train/loss")[6] == run.series("train/loss")[6]
    model = dalsegno.load(run.final, trust_code=True).model
    assert model.lm_head.weight is model.transformer.wte.weight


def test_a_misspelt_option_and_a_missing_part_are_refused_by_field(own):
    with pytest.raises(SpecError, match=r"model\.widht: unknown key; did you mean 'width'"):
        resolved(own().spec, {"model": {"widht": 3}})
    with pytest.raises(SpecError, match="method: Line must define `loss`"):
        resolved(own(LINE.replace("def loss", "def los")).spec)


def test_changed_data_stops_a_resume_by_name(own, tmp_path):
    mine = own()
    run = mine.train()
    (tmp_path / "data" / "7.txt").write_text("0.125")
    with pytest.raises(DataError, match=r"7\.txt' has another size or time"):
        resumed(mine, run)


def test_an_error_is_told_by_the_users_line_and_is_not_retried(own):
    with pytest.raises(NameError) as caught:
        own(LINE.replace("2 * x", "2 * y")).train()
    failed = describe(caught.value, 0)
    assert failed.cause == "fatal"
    assert fnmatch(failed.message, "mine.py, line 37: NameError: name 'y' is not defined (while loading item *.txt')")
    assert "engine" not in failed.traceback


def test_a_fork_under_new_code_says_so_and_holds_the_new_code(own, capsys):
    old = own()
    parent = old.train()
    new = own(LINE + "# edited\n", {"fork_from": str(parent.checkpoints[3])})
    fork = new.train()
    assert f"the run's code changed from {old.code.digest[:19]} to {new.code.digest[:19]}" in capsys.readouterr().out
    assert StoredModel.open(fork.final).manifest.provenance.digests["code"] == new.code.digest
    for run, mine in ((parent, old), (fork, new)):
        assert (run.checkpoints[6] / "assets/code.tar").read_bytes() == mine.code.archive.read_bytes()
    assert (parent.checkpoints[3] / "assets/code.tar").read_bytes() == old.code.archive.read_bytes()


def test_exports_run_their_code_only_if_trusted_and_never_each_others(own, tmp_path):
    late = LINE + "    def predict(self, model, batch):\n        import tag\n        return [tag.TAG]\n"
    for tag in "ab":
        export(own(late, tag=f"TAG = '{tag}'").train().final, tmp_path / tag, trust_code=True)
    with pytest.raises(UntrustedCode, match="trust_code=True"):
        dalsegno.load(tmp_path / "a")
    models = [dalsegno.load(tmp_path / tag, trust_code=True) for tag in "ab"]
    assert [model.predict(tmp_path / "data" / "1.txt") for model in models] == ["a", "b"]


def test_a_subclass_changes_a_builtins_reader_and_model(own, starter):
    source = """
from torch import nn
from dalsegno import media
from dalsegno.methods import AudioSsl

class Line(AudioSsl):
    def data(self, source):
        return [{"path": path} for path in media.list_files(source.removesuffix("tracks.csv"), "wav")[:12]]

    def model(self):
        model = super().model()
        model.extra = nn.PReLU(init=0.5).requires_grad_(False)
        return model
"""
    data = starter("audio_ssl")["run.yaml"]["data"]
    run = own(source, {"data": data, "train": {"steps": 1}, "evaluation": {"when": "never"}}).train(
        "out", {"objective": {"momentum": 1.0}}
    )
    assert sum(source["examples"] for source in run.data["sources"]) == 12 * 6
    assert any("extra" in name for name in run.tensors())
    assert np.isfinite(dalsegno.load(run.final, trust_code=True).embed(np.zeros(16000)).clip).all()


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ("(model(batch[0]) - batch[1][:, 0]).square()", r"has the shape \[3, 3\] for 3 examples"),
        ("model(batch[0])[:2, 0]", r"has the shape \[2\] for 3 examples"),
        ("{'fit': model(batch[0])}", "needs `terms = {'fit': 1}`"),
    ],
)
def test_a_loss_that_is_not_one_for_each_example_is_refused(own, returned, words):
    with pytest.raises(DalSegnoError, match=words):
        own(LINE[: LINE.rindex("return")] + f"return {returned}\n").train()


def test_terms_are_weighted_and_charted(own):
    terms = """
class Terms(Line):
    terms = {"fit": 2, "size": 0.5, "sign": 0}

    def loss(self, model, batch):
        return {"fit": super().loss(model, batch), "size": model.last.bias.abs().mean(), "sign": batch[1] > 0}
"""
    run = own(LINE + terms, {"method": "mine:Terms"}).train()
    fit, size, loss = (run.series(f"train/{name}")[6] for name in ("fit", "size", "loss"))
    assert loss == pytest.approx(2 * fit + 0.5 * size) and run.series("train/sign")[6] > 0.5
    assert run.scores["loss"]["value"] == pytest.approx(run.series("val/loss")[6], rel=0.3)


def test_a_fork_may_change_own_options_and_the_tensors_tell_if_it_cannot(own):
    options = "    class Data(dalsegno.Options):\n        noise: float = 0\n\n    class Model(dalsegno.Options):\n"
    mine = own(LINE.replace("    class Model(dalsegno.Options):\n", f"{options}        dropout: float = 0\n"))
    run, parent = mine.train(), Parent(resolved(mine.spec), 3, 6)
    fork = resolve_fork({"model": {"dropout": 0.3}, "data": {"noise": 0.1}}, parent).spec
    assert (fork.model.dropout, fork.data.noise) == (0.3, 0.1)
    with pytest.raises(SpecError, match=r"data\.validation_share"):
        resolve_fork({"data": {"validation_share": 0.4}}, parent)
    with pytest.raises(DataError, match=r"init_from: .*first"):
        mine.train("wider", {"init_from": str(run.final), "model": {"width": 5}})


def test_a_column_of_paths_is_named_as_its_header_has_it(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "meta.csv").write_bytes("\ufeffFile Name,Label\r\na.wav,bell\r\n".encode())
    assert media.read_table(tmp_path / "meta.csv", "File Name") == [{"file_name": f"{tmp_path}/a.wav", "label": "bell"}]


@pytest.mark.parametrize("recipe", [{"optimizer": {"kind": "muon"}}, {"train": {"lora": {"rank": 2}}}])
def test_muon_and_lora_take_a_models_repeated_layers_whether_or_not_they_are_its_blocks(own, recipe):
    mine = own(LINE, recipe)
    run, recomputed = mine.train(), mine.train("recomputed", {"train": {"activation_checkpointing": True}})
    taken = {
        name.rpartition("/")[2].partition(".weight")[0] for name in run.tensors() if "muon/" in name or "_lora" in name
    }
    assert taken == {"layers.0", "layers.1"}
    assert recomputed.series("train/loss") == run.series("train/loss")


def test_lora_on_a_model_with_no_hidden_matrix_names_those_that_it_has(own):
    layers = "nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))"
    shallow = f"\nclass Shallow(Line):\n    def model(self):\n        return {layers}\n"
    with pytest.raises(SpecError, match="no matrix to adapt; name some of 0, 2 "):
        own(LINE + shallow, {"method": "mine:Shallow", "train": {"lora": {"rank": 2}}}).train()
