import io

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dalsegno.training.media.video import write_video
from dalsegno.training.monitoring import reporting
from dalsegno.training.monitoring.reporting import Shown
from dalsegno.training.monitoring.trackers import Tracked
from dalsegno.training.scripts.calls import sample_file
from dalsegno.wire.journal import Assignment, Finished, Measured, Noted, Started
from support.cluster import QUICK
from support.training import train

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def test_metrics_and_every_ranks_samples_reach_tensorboard_and_weights_and_biases(starter, tmp_path):
    tracked = {"trackers": ["tensorboard", "wandb"], "samples": {"every_steps": 40, "count": 2}}
    run = train(tmp_path / "out", starter("audio_ssl")["run.yaml"], QUICK, tracked, ranks=2)
    events = EventAccumulator(str(run.out / "tensorboard" / "run")).Reload()
    written = {path.name: path.read_bytes() for path in run.out.glob("samples/*/*")}
    heard = {tag.removeprefix("samples/"): events.Audio(tag)[0].encoded_audio_string for tag in events.Tags()["audio"]}
    assert len(written) == 2 and heard == written
    assert {path.read_bytes() for path in run.out.glob("wandb/offline-run-*/**/*.wav")} == set(written.values())
    assert {one.step: one.value for one in events.Scalars("train/loss")} == pytest.approx(run.series("train/loss"))
    [recording] = run.out.glob("wandb/offline-run-*/*.wandb")
    assert repr(run.series("train/loss")[40]).encode() in recording.read_bytes()


def test_a_tracker_that_fails_is_noted_and_the_run_goes_on(starter, tmp_path, capfd):
    (tmp_path / "tensorboard").write_text("a file, where its folder should be")
    run = train(tmp_path, starter("audio_ssl")["run.yaml"], QUICK, {"trackers": ["tensorboard"]})
    assert max(run.checkpoints) == 40
    assert "the tensorboard tracker failed" in capfd.readouterr().out


class Notes(reporting.Reporter, list):
    def write(self, record):
        if isinstance(record, Noted):
            self.append(record.message)


def test_odd_labels_and_samples_of_every_kind_are_fitted_to_the_trackers(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "LARGEST_SHOWN", 10_000)
    write_video(tmp_path / "a.webm", np.arange(0, 240, 80, np.uint8).repeat(16 * 16 * 3).reshape(3, 16, 16, 3), 5)
    Image.new("RGB", (4, 2)).save(tmp_path / "b.png")
    others = {"c.txt": b"<b># 1</b>", "broken.png": b"no picture", "d.mid": b"MThd", "large.wav": bytes(10_001)}
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    labels = {"name": "a", "project": "speech/tts: 100% #1?" + "p" * 150, "tags": ["t" * 200]}
    folders = {"cache_dir": tmp_path, "cache_gb": 1, "tracker_dir": tmp_path}
    assignment = Assignment(kind="run", spec=labels | {"trackers": ["tensorboard", "wandb"]}, device="cpu", **folders)
    tracked = Tracked(notes := Notes(), assignment)
    tracked.write(Started())
    tracked.show(3, [Shown.read(tmp_path, sample_file(name, "*so*")) for name in ("a.webm", "b.png", *others)])
    tracked.write(Measured(step=4, values={"after": 1.0}))
    tracked.write(Finished(complete=True))

    events = EventAccumulator(str(tmp_path / "tensorboard" / "run")).Reload()
    pictures = {
        tag: Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string)) for tag in events.Tags()["images"]
    }
    assert {tag: one.n_frames for tag, one in pictures.items()} == {"samples/a.webm": 3, "samples/b.png": 1}
    assert events.Tensors("samples/c.txt/text_summary")[0].tensor_proto.string_val == [b"    <b># 1</b>"]
    assert (events.Scalars("after")[0].step, len(notes), "are not sent to trackers" in notes[0]) == (4, 1, True)
    [recording] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    media = {path.suffix: path.read_bytes() for path in recording.parent.glob("files/media/**/*.*")}
    assert media.keys() == {".webm", ".png", ".html"} and b"&lt;b&gt;# 1" in media[".html"]
    assert b"speech-tts- 100- -1-ppp" in recording.read_bytes() and b'"*so*"' in recording.read_bytes()
