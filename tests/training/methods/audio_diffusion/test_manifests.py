import numpy as np
import pytest
import torch

from dalsegno.errors import DataError
from support.audio_diffusion import FRAMES, PADDING, open_data, write_rows, write_sound

PLAIN = dict.fromkeys(
    ("condition_dropout", "context_noise", "context_blank", "context_drop", "semantic_tail", "self_infill"), 0
)


@pytest.fixture
def folder(tmp_path):
    for name, frames, hertz in (("a", 16, 300), ("b", 16, 500), ("short", 5, 700)):
        write_sound(tmp_path / f"{name}.wav", frames, hertz)
    return tmp_path


def opened(folder, rows, *layers, tuning=None):
    return open_data(folder, write_rows(folder / "rows.jsonl", rows), *layers, tuning=tuning)


def latents(data, path):
    return torch.from_numpy(data.method.parts.scaling.apply(data.method.parts.codec.read(path)))


def text_of(batch):
    return [bytes(ids[ids < 256].tolist()).decode() for ids in batch.conditions.text]


def test_a_folder_is_cut_into_standardised_clips_with_their_past_as_context(folder):
    data = open_data(folder, folder)
    batch, whole = data.batch([0, 1]), latents(data, folder / "a.wav")
    assert torch.equal(batch.clean.flatten(0, 2), whole)
    assert batch.conditions.known["context"].sum(1).tolist() == [0, 6]
    assert torch.equal(batch.conditions.latents["context"][1], whole[2:8])
    assert data.batch(range(5)).clean.std() == pytest.approx(1, abs=0.2)


def test_every_column_reaches_the_batch(folder):
    np.save(folder / "codes.npy", np.array([[4, 3, 2, 1, 0, 1]]))
    row = {"audio": "a.wav", "text": "he\u0301", "weight": 2.5, "semantic": "codes.npy", "context": "short.wav"}
    data = opened(folder, [row | {"stem": "short.wav", "infill": "b.wav", "infill_start": 0.12, "infill_end": 0.2}])
    batch, short = data.batch([0, 1]), latents(data, folder / "short.wav")
    _, codes, heard, known = batch.conditions
    assert (text_of(batch), batch.weight.tolist()) == (["hé"] * 2, [2.5] * 2)
    assert codes.tolist() == [[4, 3, 2, 1], [0, 1, PADDING, PADDING]]
    assert torch.equal(heard["context"][0][known["context"][0]], short)
    assert known["context"][0].tolist() == [False] + [True] * 5
    assert torch.equal(heard["stem"][known["stem"]], short)
    assert torch.equal(heard["infill"].flatten(0, 1), latents(data, folder / "b.wav"))
    assert (~known["infill"]).flatten().nonzero().flatten().tolist() == [6, 7, 8, 9]


def test_random_crops_keep_codes_and_both_sides_in_step(folder):
    row = {"chosen": "a.wav", "rejected": "b.wav", "semantic": [0, 1, 2, 3, 4, 0, 1, 2]}
    data = opened(folder, [row], {"objective": {"augmentation": PLAIN}}, tuning="ipo")
    batch = data.batch([0] * 30, training=True)
    sides = torch.stack([latents(data, folder / name) for name in ("a.wav", "b.wav")])
    firsts = batch.conditions.semantic[:, 0].tolist()
    assert set(firsts) == {0, 1, 2, 3, 4}
    for clean, first in zip(batch.clean, firsts, strict=True):
        assert torch.equal(clean, sides[:, 2 * first : 2 * first + FRAMES])


def test_aligned_text_is_used_half_the_time_and_only_where_its_times_hold(folder):
    row = {"audio": "a.wav", "text": "plain", "aligned_text": "timed"}
    data = opened(folder, [row], {"objective": {"augmentation": PLAIN}})
    batch = data.batch([0] * 200, training=True)
    timed = np.array(text_of(batch)) == "timed"
    assert timed.mean() == pytest.approx(0.5, abs=0.1)
    assert not batch.conditions.known["context"][timed].any()


def test_validation_is_not_augmented(folder):
    row = {"chosen": "a.wav", "rejected": "b.wav", "text": "plain", "aligned_text": "timed", "semantic": [1] * 8}
    heavy = {"objective": {"augmentation": {"condition_dropout": 1, "aligned_text": 1}}}
    data = opened(folder, [row], heavy, tuning="ipo")
    first, second = (data.batch([1], seed=seed) for seed in (0, 1))
    assert text_of(first) == ["plain"]
    torch.testing.assert_close(first.conditions, second.conditions, rtol=0, atol=0)


@pytest.mark.parametrize("sides", [("a.wav", "short.wav"), ("short.wav", "a.wav")])
def test_sides_of_unequal_length_are_compared_only_where_both_sound(folder, sides):
    batch = opened(folder, [dict(zip(("chosen", "rejected"), sides, strict=True))], tuning="ipo").batch()
    assert batch.valid.tolist() == [[True] * 5 + [False] * 3]
    assert not batch.clean[:, :, 5:].any()


def test_a_spreadsheets_csv_reads_like_json_lines(folder):
    row = {"audio": "a.wav", "label": False, "weight": 0.5, "text": "né; ja", "semantic": [1, 2, 3]}
    (folder / "sheet.csv").write_text(
        'Ratings\r\nAudio;Label;Weight;Text;Semantic\r\na.wav;FALSE;0,5;"né; ja";1 2 3\r\n;;;;\r\n', "utf-8-sig"
    )
    from_json, from_csv = opened(folder, [row], tuning="kto"), open_data(folder, folder / "sheet.csv", tuning="kto")
    assert from_csv.batch().good.tolist() == [[False]]
    torch.testing.assert_close(from_csv.batch(), from_json.batch(), rtol=0, atol=0)


PAIR = {"chosen": "a.wav", "rejected": "b.wav"}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"chosen": "a.wav"}, "this pair has no rejected file"),
        ({"rejected": "a.wav", "chosen": ""}, "this pair has no chosen file"),
        ({"chosen": "a.wav", "rejected": "./a.wav"}, "chosen and rejected are the same file"),
        (PAIR | {"semantic": [0, 6]}, r"semantic id 6 \(code 2\) is out of range"),
        (PAIR | {"semantic": "-1"}, "semantic id -1"),
        (PAIR | {"semantic": [0.5]}, "semantic codes should be one list of whole numbers"),
        (PAIR | {"semantic": "wild.npy"}, r"'.*wild\.npy': semantic id 70"),
        (PAIR | {"semantic": "pickled.npy"}, r"'.*pickled\.npy': not a plain NumPy array"),
        (PAIR | {"weight": "1,000"}, "weight should be a number"),
        (PAIR | {"infill_start": 1}, "infill_end should lie after"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(folder, second, message):
    np.save(folder / "wild.npy", [70])
    np.save(folder / "pickled.npy", np.array([{}]))
    with pytest.raises(DataError, match=rf"data\.train: rows\.jsonl, line 2: {message}"):
        opened(folder, [PAIR, second], tuning="ipo")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rejected": "gone.wav"}, "gone.wav' does not exist"),
        ({"rejected": "broken.wav"}, "broken.wav': it cannot be decoded"),
        ({"semantic": [1] * 40}, "40 semantic codes are too many"),
    ],
)
def test_an_unusable_pair_is_skipped_and_listed(folder, change, reason):
    (folder / "broken.wav").write_text("not audio")
    what, why = opened(folder, [PAIR, PAIR | change], tuning="ipo").corpus.skipped[0]
    assert "rows.jsonl, line 2" in what
    assert reason in why


@pytest.mark.parametrize(
    ("row", "loss", "message"),
    [
        (PAIR, None, "holds pairs. To tune on them, set init_from"),
        ({"audio": "a.wav", "label": 0}, None, "holds labelled clips"),
        ({"audio": "a.wav"}, "ipo", "ipo needs pairs .* set objective.loss: denoise"),
        ({"audio": "a.wav", "label": 1}, "dpo", "set objective.loss: kto"),
        ({"audio": "a.wav", "label": "jazz"}, "kto", "line 1: label should be 1 for good or 0 for bad"),
    ],
)
def test_data_that_does_not_suit_the_loss_is_refused(folder, row, loss, message):
    with pytest.raises(DataError, match=message):
        opened(folder, [row], tuning=loss)


@pytest.mark.parametrize(("sides", "clips"), [("chosen", 2), ("both", 3)])
def test_denoising_takes_the_sides_that_it_is_told_to(folder, sides, clips):
    data = opened(folder, [{"chosen": "a.wav", "rejected": "short.wav"}], {"data": {"denoise_on": sides}})
    assert len(data.method.datasets(data.corpus.train, True)[0]) == clips


def test_a_mistyped_label_does_not_let_bad_clips_in_with_the_chosen(folder):
    rows = [{"audio": "a.wav", "label": "bad"}, {"audio": "b.wav", "label": "godo"}]
    with pytest.raises(DataError, match="line 2: label should be"):
        opened(folder, rows, {"data": {"denoise_on": "chosen"}})


def test_what_the_model_cannot_take_in_is_reported(folder, capsys):
    row = {"audio": "a.wav", "label": "jazz", "stem": "b.wav", "text": "far too long a text"}
    opened(folder, [row], {"model": {"stem_frames": 0}})
    printed = capsys.readouterr().out
    assert "the data's stem is not used, since model.stem_frames is 0" in printed
    assert "1 of 1 texts are cut to model.text.length (8), such as that of a.wav (rows.jsonl, line 1)" in printed
