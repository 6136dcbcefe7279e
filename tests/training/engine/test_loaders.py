import os
import signal
import socket
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import torch

from dalsegno.training.engine.loaders import LoaderDied, Loaders
from support.own_code import LINE
from support.training import on_ranks, signal_a_loader_and_die


class Pair(NamedTuple):
    name: str
    values: object


@pytest.fixture
def start():
    started = []

    def start(load, count=1):
        started.append(Loaders(load, count))
        return started[-1]

    yield start
    for loaders in started:
        loaders.close()


def test_tensors_of_every_kind_arrive_with_their_values_and_layout(start):
    grid = torch.arange(24.0).view(2, 3, 4)
    kinds = [grid, grid.mT, grid[1], grid.bfloat16(), grid > 5, grid[:0], grid.sum(), torch.complex(grid, grid).conj()]
    gapped = [grid[:, :, ::2], grid[0, 0].expand(5, 4), grid.to_sparse(), grid.numpy()]
    name, arrived = start(lambda order: Pair(order, {"all": kinds + gapped})).order("é").result()
    assert name == "é"
    torch.testing.assert_close(arrived["all"], kinds + gapped, rtol=0, atol=0)
    assert [one.stride() for one in arrived["all"][: len(kinds)]] == [one.stride() for one in kinds]


def test_loaders_work_side_by_side_and_each_reads_an_open_file_at_its_own_place(start, tmp_path):
    (tmp_path / "data").write_bytes(b"ab")

    def load(place):
        shared.seek(place)
        (tmp_path / str(place)).touch()
        while not (tmp_path / str(1 - place)).exists():  # until the other has sought too
            time.sleep(0.01)
        return shared.read(1)

    with (tmp_path / "data").open("rb", buffering=0) as shared:
        loaders = start(load, 2)
        assert [ticket.result() for ticket in [loaders.order(0), loaders.order(1)]] == [b"a", b"b"]
        assert shared.tell() == 0


def test_a_loader_holds_none_of_its_ranks_connections_open(start):
    ours, theirs = socket.socketpair()
    start(str).order(1).result()
    ours.close()
    with theirs:
        theirs.settimeout(10)
        assert theirs.recv(1) == b""


def test_nobody_waits_for_a_loader_that_was_killed(start):
    loaders = start(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    waiting = [loaders.order(1), loaders.order(2)]
    for ticket in (*waiting, None):
        with pytest.raises(LoaderDied):
            (ticket or loaders.order(3)).result()


@pytest.mark.slow
def test_a_loader_outlasts_a_request_to_stop_and_not_its_rank(tmp_path):
    on_ranks(1, signal_a_loader_and_die, tmp_path / "id")
    deadline, loader = time.monotonic() + 30, int((tmp_path / "id").read_text())
    while psutil.pid_exists(loader) and "zombie" not in Path(f"/proc/{loader}/status").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


WHERE = """
import os, pathlib, threading

class Noting(Line):
    def load(self, path, training):
        pathlib.Path(FOLDER, str(os.getpid())).touch()
        return super().load(path, training)

class Unsendable(Line):
    def collate(self, examples):
        return [*super().collate(examples), threading.Lock()]

    def loss(self, model, batch):
        return super().loss(model, batch[:-1])
"""


@pytest.mark.slow
def test_the_curve_is_the_same_wherever_batches_are_loaded(own, tmp_path, capsys):
    (seen := tmp_path / "seen").mkdir()
    mine = own(
        LINE + WHERE.replace("FOLDER", repr(str(seen))), {"method": "mine:Noting", "evaluation": {"when": "never"}}
    )
    children = psutil.Process().children()
    curve = mine.train().series("train/loss")
    assert psutil.Process().children() == children
    assert (loaders := [*seen.iterdir()]) and seen / str(os.getpid()) not in loaders
    assert mine.train("alone", {"train": {"loader_workers": 0}}).series("train/loss") == curve
    assert {*seen.iterdir()} == {*loaders, seen / str(os.getpid())}
    assert mine.train("stood in", {"method": "mine:Unsendable"}).series("train/loss") == curve
    assert capsys.readouterr().out.count("they met TypeError: cannot pickle '_thread.lock'") == 1


FATAL = """
import os, pathlib

class Fatal(Line):
    def load(self, path, training):
        deaths = pathlib.Path(DEATHS)
        if training and os.getpid() != RANK and len(deaths.read_text()) < MOST:
            deaths.write_text(deaths.read_text() + "x")
            os.kill(os.getpid(), 9)
        return super().load(path, training)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("most", "said"), [(1, [1, 0]), (100, [3, 1])])
def test_a_run_replaces_dead_loaders_a_few_times_and_then_does_without(own, tmp_path, capsys, most, said):
    (deaths := tmp_path / "deaths").touch()
    source = f"{LINE}\nDEATHS, RANK, MOST = {str(deaths)!r}, {os.getpid()}, {most}\n{FATAL}"
    mine = own(source, {"method": "mine:Fatal", "train": {"steps": 12}, "evaluation": {"when": "never"}})
    curve = mine.train("alone", {"train": {"loader_workers": 0}}).series("train/loss")
    assert mine.train("killed", {"train": {"loader_workers": 1}}).series("train/loss") == curve
    log = capsys.readouterr().out
    assert [log.count("has started new ones"), log.count("loads between its steps")] == said
