import av
import numpy as np
import pytest

from dalsegno.training.media.video import VideoError, fit_frame, read_video, write_video

FRAMES = np.random.default_rng(0).integers(256, size=(5, 6, 10, 3), dtype=np.uint8)


def test_a_lossless_video_comes_back_as_it_was(tmp_path):
    write_video(tmp_path / "clip.mkv", FRAMES, 12.5)
    video = read_video(tmp_path / "clip.mkv", (6, 10))
    np.testing.assert_array_equal(video.frames, FRAMES)
    assert video.rate == 12.5
    assert len(read_video(tmp_path / "clip.mkv", (6, 10), limit=2).frames) == 2


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_frames_of_odd_sizes_can_be_written_for_a_browser(tmp_path, suffix):
    write_video(tmp_path / f"clip{suffix}", np.full((4, 15, 15, 3), (200, 40, 90), np.uint8), 30)
    frames = read_video(tmp_path / f"clip{suffix}", (4, 4)).frames
    np.testing.assert_allclose(frames.astype(int), np.full((4, 4, 4, 3), (200, 40, 90)), atol=4)


def test_a_frame_is_cropped_about_its_centre():
    np.testing.assert_array_equal(fit_frame(FRAMES[0], (6, 6)), FRAMES[0, :, 2:8])


def test_an_image_is_a_video_of_one_frame(tmp_path):
    av.VideoFrame.from_ndarray(FRAMES[0], format="rgb24").to_image().save(tmp_path / "still.png")
    np.testing.assert_array_equal(read_video(tmp_path / "still.png", (6, 10)).frames, FRAMES[:1])


def test_a_playlist_named_like_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mkv", FRAMES, 10)
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(VideoError, match="cannot be read as a video"):
        read_video(tmp_path / "clip.mp4", (6, 10))
