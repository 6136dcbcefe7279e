"""What the ranks of `on_ranks` do in tests of an evaluation in several processes."""

import json

import pytest

from dalsegno.errors import DataError

from .training import evaluate, resolved


def evaluate_each(jobs):
    """Several evaluations by their folders, for the price of one start. Each is compared with its baseline."""
    from dalsegno.training.evaluation.sharing import Team
    from dalsegno.training.parallel.world import World

    world = World.join("cpu")
    World.join = lambda *_: world
    for results, (document, checkpoint, baseline) in jobs.items():
        if evaluated := evaluate(results, resolved(document), checkpoint, baseline):
            (results / "checks.json").write_text(json.dumps([check.model_dump() for check in evaluated.checks]))

    def square(number):
        if number == 3:
            raise DataError("3 is unreadable")
        return number**2

    team = Team(world)
    assert team.map(square, range(3)) == [0, 1, 4]
    assert list(team.share(range(5))) == list(range(world.rank, 5, 2))
    with pytest.raises(DataError, match="3 is unreadable"), team.together():
        team.map(square, range(5))
    assert team.map(square, [2]) == [4]
    world.leave()
