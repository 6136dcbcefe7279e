from dalsegno.worker.attempt.tailing import Tail


def test_a_line_comes_once_it_is_whole_and_a_long_one_is_cut(tmp_path):
    tail = Tail(tmp_path / "log", longest_line=8)
    assert tail.lines() == []
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"one\r\ntw")
        assert tail.lines() == [b"one"]
        log.write(b"o\n" + b"x" * 1000 + b"\nend")
        assert tail.lines() == [b"two", b"xxxxxxxx [cut]"]
        assert tail.lines(final=True) == [b"end"]
