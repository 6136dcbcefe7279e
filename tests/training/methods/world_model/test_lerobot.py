"""LeRobot data sets, as lerobot itself wrote them, and videos that come without actions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dalsegno import load
from dalsegno.errors import DalSegnoError, DataError, SpecError
from dalsegno.training.media.video import read_video, write_video
from dalsegno.training.methods.world_model.episodes import Episode
from dalsegno.training.methods.world_model.spec import Generation
from support.recordings import SMALLEST, fitted, hma_folder, video_folder
from support.training import resolved, train

WRITTEN, LENGTHS = Path(__file__).parent / "lerobot", (7, 5, 9, 6)
NO_ACTIONS = {"model": {"action_network": "none"}}


def copied(tmp_path, version="v3.0", **changes):
    folder = shutil.copytree(WRITTEN / version, tmp_path / "arm")
    info = json.loads((folder / "meta/info.json").read_text())
    (folder / "meta/info.json").write_text(json.dumps(info | changes))
    return folder


def rewrite(path, change):
    """As a user's own script would, which also leaves all episodes in one row group."""
    pq.write_table(pa.Table.from_pylist(change(pq.read_table(path).to_pylist())), path)


def read(tmp_path, folder, *layers, **source):
    """Each side's episodes by number, and what was skipped."""
    data = {"train": {"uri": str(folder), **source}, "stride": 1, "max_skipped_share": 0.5}
    method, corpus = fitted(tmp_path, {"data": data}, *layers)
    train, held = (
        {int(one.part): Episode(one, method.files, method.prepared) for split in side for one in split.examples}
        for side in (corpus.train, corpus.validation)
    )
    return train, held, dict(corpus.skipped)


def seen(episode):
    """The camera, episode and frame that each picture shows, by the colours of write.py."""
    colours = (episode.latents(0, episode.facts.frames, 1).reshape(episode.facts.frames, -1, 3).mean(1) + 1) * 127.5
    raw = np.stack(list(episode.raw_frames((8, 8), episode.facts.frames)))
    np.testing.assert_allclose(raw.mean((1, 2)), colours, atol=0.5)
    return np.round((colours - [40, 40, 30]) / [80, 50, 20]).astype(int).tolist()


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(("camera", "red"), [(None, 0), ("wrist", 1), ("observation.images.side", 2)])
def test_each_frame_of_the_camera_meets_its_own_action(tmp_path, version, camera, red):
    train, held, skipped = read(tmp_path, WRITTEN / version, camera=camera)
    assert (len(train), len(held), skipped) == (3, 1, {})
    for number, episode in (train | held).items():
        assert episode.actions().tolist() == [[number, frame] for frame in range(LENGTHS[number])]
        assert seen(episode) == [[red, number, frame] for frame in range(LENGTHS[number])]
        assert (episode.facts.hz, episode.facts.action_columns) == (30, ["episode", "frame"])


@pytest.mark.parametrize("camera", ["top", "wrist", "side"])
@pytest.mark.parametrize("error", [-0.012, 0.012])
def test_clocks_that_drift_shift_no_frame(tmp_path, camera, error):
    folder = copied(tmp_path)
    rewrite(
        folder / "data/chunk-000/file-000.parquet", lambda rows: [r | {"timestamp": r["timestamp"] * 1.3} for r in rows]
    )
    rewrite(
        folder / "meta/episodes/chunk-000/file-000.parquet",
        lambda rows: [{k: v + error if k.endswith("_timestamp") and v else v for k, v in r.items()} for r in rows],
    )
    train, held, _ = read(tmp_path, folder, camera=camera)
    found = {number: [shown[1:] for shown in seen(one)] for number, one in (train | held).items()}
    assert found == {number: [[number, frame] for frame in range(length)] for number, length in enumerate(LENGTHS)}


def test_rows_that_were_trimmed_go_by_their_timestamps(tmp_path):
    folder = copied(tmp_path, "v2.1")
    rewrite(folder / "data/chunk-000/episode_000002.parquet", lambda rows: rows[2:8])
    (lines := folder / "meta/episodes.jsonl").write_text(lines.read_text().replace('"length": 9', '"length": 6'))
    train, held, _ = read(tmp_path, folder)
    episode = (train | held)[2]
    assert [shown[1:] for shown in seen(episode)] == episode.actions().tolist() == [[2, n] for n in range(2, 8)]


ROWS, VIDEO = "data/chunk-000/episode_000002.parquet", "videos/chunk-000/observation.images.top/episode_00000{}.mp4"


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda at: (at / VIDEO.format(2)).unlink(), "episode_000002.mp4' does not exist"),
        (lambda at: shutil.copy(at / VIDEO.format(1), at / VIDEO.format(2)), "9 rows and 5 frames"),
        (lambda at: (at / ROWS).write_bytes(b"PAR1"), "not a whole Parquet file"),
        (lambda at: rewrite(at / ROWS, lambda rows: rows[:4] + rows[5:]), "do not follow each other"),
        (lambda at: rewrite(at / ROWS, lambda rows: rows[:-1]), "8 rows, but"),
        (lambda at: rewrite(at / ROWS, lambda rows: [r | {"action": [0, np.nan]} for r in rows]), "is not finite"),
    ],
)
def test_an_episode_whose_parts_disagree_is_skipped_by_name(tmp_path, harm, reason):
    harm(folder := copied(tmp_path, "v2.1", splits={"train": "0:3", "val": "3:4"}))
    train, _, skipped = read(tmp_path, folder)
    assert list(train) == [0, 1] and reason in skipped["arm/observation.images.top/episode_000002"]


def test_the_data_sets_own_splits_are_kept(tmp_path):
    folder = copied(tmp_path, splits={"train": "0:4", "validation": "2:3", "test": "3:", "early": "9:10"})
    assert [list(side) for side in read(tmp_path, folder)[:2]] == [[0, 1], [2]]
    on_test = {"data": {"validation": {"uri": str(folder), "split": "test"}}}
    assert [list(side) for side in read(tmp_path, folder, on_test)[:2]] == [[0, 1], [3]]
    with pytest.raises(DataError, match="never trained on"):
        read(tmp_path, folder, split="test")


def test_two_cameras_hold_out_the_same_episodes(tmp_path):
    sources = [{"uri": str(WRITTEN / "v3.0"), "camera": camera} for camera in ("top", "wrist")]
    _, corpus = fitted(tmp_path, {"data": {"train": sources, "stride": 1}})
    assert len({one.part for split in corpus.validation for one in split.examples}) == 1
    assert len({one.id for one in corpus.examples()}) == 8


@pytest.mark.parametrize(
    ("changes", "source", "message"),
    [
        ({}, {"camera": "front"}, "no camera 'front'; choose from observation.images.top"),
        ({}, {"split": "dev"}, "no split 'dev'; it has train"),
        ({"codebase_version": "v1.6"}, {}, "v1.6; convert it"),
        ({"fps": 0}, {}, "meta/info.json: fps"),
        ({"total_episodes": 9}, {}, "lists 4 episodes, and meta/info.json 9"),
        ({"data_path": "data/{episode}.parquet"}, {}, "data_path should be a path that may hold chunk_index"),
        ({"features": {"observation.images.top": {"dtype": "video"}}}, {}, "no feature named action.*to none"),
    ],
)
def test_a_mistake_names_the_folder_and_the_cure(tmp_path, changes, source, message):
    with pytest.raises(DataError, match=f"/arm': .*{message}"):
        read(tmp_path, copied(tmp_path, **changes), **source)


def test_a_camera_is_refused_where_there_is_none_to_choose(tmp_path):
    with pytest.raises(DataError, match="only a LeRobot data set has a camera"):
        read(tmp_path, hma_folder(tmp_path / "arm"), camera="top")
    with pytest.raises(SpecError, match=r"data\.train\.0\.camera"):
        resolved({"method": "audio_ssl", "data": {"train": {"uri": "/data", "camera": "top"}}})


def test_a_data_set_on_the_hub_is_read_like_its_folder(tmp_path, hub):
    hub.push("datasets/lab/colours", WRITTEN / "v3.0")
    train, held, _ = read(tmp_path, "hf://datasets/lab/colours", camera="wrist")
    assert seen(last := (train | held)[3]) == [[1, 3, frame] for frame in range(6)]
    assert last.id.startswith("colours/")


def test_a_folder_of_videos_keeps_its_splits(tmp_path):
    for split in ("train", "val", "test"):
        video_folder(tmp_path / "arm" / split, lengths=[6])
    method, corpus = fitted(tmp_path, {"data": {"train": str(tmp_path / "arm")}})
    assert [one.id for one in corpus.examples()] == ["arm/train/0.mkv", "arm/val/0.mkv"]
    assert method.entries(method.spec.data.train[0]).notes() == ["left out: 1 in the split test"]


def test_a_model_that_takes_no_actions_trains_on_and_goes_on_from_plain_video(tmp_path):
    video_folder(folder := tmp_path / "films")
    for name in ("0.npy", "1.npy"):  # the third keeps its own
        (folder / name).unlink()
    shutil.rmtree(Path(hma_folder(tmp_path / "latents", shape=(4, 4, 12), encoder_type="pixels")) / "actions")
    spec = {"data": {"train": [str(folder), str(tmp_path / "latents")]}, "evaluation": {"when": "final"}}
    with pytest.raises(DataError, match=r"0\.mkv has no actions; .* or set model\.action_network to none"):
        fitted(tmp_path, spec)
    trained = train(tmp_path / "run", SMALLEST, NO_ACTIONS, spec)
    assert trained.scores["delta_psnr"]["value"] == 0 and trained.scores["psnr/films"]["value"] > 0

    (world := load(trained.final)).write(Generation(prompt=str(folder / "0.mkv"), frames=5), tmp_path / "out.mkv")
    frames = read_video(tmp_path / "out.mkv", (8, 8)).frames
    assert len(frames) == 6 and len(world.generate(frames[:1])) == 2
    world.network.options = world.network.options.model_copy(update={"action_network": "concat"})
    with pytest.raises(DalSegnoError, match="goes by actions"):
        world.generate(frames[:1])


def test_without_actions_videos_of_different_rates_each_get_their_own_stride(tmp_path):
    (folder := tmp_path / "films").mkdir()
    for rate in (4, 6):
        write_video(folder / f"{rate}.mkv", np.zeros((2 * rate, 8, 8, 3), np.uint8), rate)
        np.save(folder / f"{rate}.npy", np.zeros((2 * rate, 1)))
    spec = {"data": {"train": str(folder), "validation": str(folder)}, "model": {"frames": 3}}
    with pytest.raises(DataError, match="has a stride of 3, but"):
        fitted(tmp_path, spec)
    method, corpus = fitted(tmp_path, spec, NO_ACTIONS)
    [dataset] = method.datasets(corpus.train, training=True)
    windows = [dataset.window(item) for item in range(len(dataset))]
    assert [(one.stride, one.start) for one in windows] == [(2, n) for n in range(4)] + [(3, n) for n in range(6)]
    assert dataset.read(windows)[0].shape[:2] == (10, 3)
