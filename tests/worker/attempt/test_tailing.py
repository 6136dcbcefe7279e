from dalsegno.worker.attempt.tailing import LogTail, Tail


def test_a_line_comes_once_it_is_whole_and_a_long_one_is_cut(tmp_path):
    tail = Tail(tmp_path / "log", longest_line=8)
    assert tail.lines() == []
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"one\r\ntw")
        assert tail.lines() == [b"one"]
        log.write(b"o\n" + b"x" * 1000 + b"\nend")
        assert tail.lines() == [b"two", b"xxxxxxxx [cut]"]
        assert tail.lines(final=True) == [b"end"]


def test_a_progress_bar_shows_its_last_state_and_hides_nothing_that_follows(tmp_path):
    (tmp_path / "log").write_text("".join(f"\r{done}/5000" for done in range(5001)) + " failed\nnext\r\n")
    *earlier, last, following = LogTail(tmp_path / "log").lines(1 << 20, final=False)
    assert (last, following, [line[-5:] for line in earlier]) == ("5000/5000 failed", "next", ["/5000"] * 2)
