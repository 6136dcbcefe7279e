from dalsegno.worker.attempt import tailing
from dalsegno.worker.attempt.tailing import LogTail


def drain(tail, final):
    found = []
    while lines := tail.lines(1 << 20, final=final):
        found += lines
    return found


def test_a_flood_is_held_to_its_rate_and_its_end_is_kept(tmp_path):
    (log := tmp_path / "log").write_bytes(b"y\n" * 5_000_000 + b"the cause\n")
    seconds = [0]
    tail = LogTail(log, lambda: seconds[0])
    assert 40_000 < len(drain(tail, final=False)) < 45_000
    seconds[0] += 10
    notice, *lines = drain(tail, final=False)
    assert "bytes are left out" in notice
    assert 800 < len(lines) < 1200
    assert drain(tail, final=True)[-1] == "the cause"


def test_a_flooded_file_is_emptied_and_a_later_line_still_arrives(tmp_path, monkeypatch):
    monkeypatch.setattr(tailing, "LARGEST_FLOODED_FILE", 1 << 20)
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"y\n" * 5_000_000)
        drain(tail := LogTail(tmp_path / "log", lambda: 0), final=False)
        log.write(b"y\nlater\n")
    assert ((tmp_path / "log").stat().st_size, drain(tail, final=True)[-1]) == (8, "later")


def test_a_line_of_50_mb_is_cut_and_costs_the_next_nothing(tmp_path):
    (log := tmp_path / "log").write_bytes(b"x" * 50_000_000 + b"\nnext\n")
    assert drain(LogTail(log), final=False) == ["x" * tailing.LONGEST_LOG_LINE + " [cut]", "next"]
