"""How the processes of an evaluation divide its work, so that the scores are those of one process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from dalsegno.errors import DataError

if TYPE_CHECKING:  # a script's evaluation imports no torch
    from ..parallel.world import World

Item = TypeVar("Item")
Result = TypeVar("Result")
Turn = tuple[int, int]


class _FailedElsewhere(DataError):
    pass


class Team:
    """All processes run the same code. Only in `share` and `map` do they take different items."""

    def __init__(self, world: World | None = None) -> None:
        self._world = world
        self.rank, self.size = (world.rank, world.size) if world else (0, 1)
        self._stage = 0
        self._item: int | None = None

    @property
    def turn(self) -> Turn | None:
        """Where one process alone would have done what this one does now, or None if the first one does it too."""
        if self._item is None:
            return None if self.rank else (self._stage, 0)
        return self._stage, self._item

    def share(self, items: Iterable[Item]) -> Iterator[Item]:
        """This process's items. The work on one must not depend on that on others, and the loop must run to its end."""
        assert self._item is None, "shared work cannot be shared again"
        self._stage += 1
        for number, item in enumerate(items):
            if number % self.size == self.rank:
                self._item = number
                yield item
                self._item = None
        self._stage += 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Every item's result, in order and in every process. Each is computed by one."""
        parts = self.gather([function(item) for item in self.share(items)])
        return [parts[number % self.size][number // self.size] for number in range(sum(map(len, parts)))]

    def gather(self, value: Result) -> list[Result]:
        values: list[Any] = self._world.gather(value) if self._world else [value]
        if failure := next((one for one in values if isinstance(one, _FailedElsewhere)), None):
            raise failure
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """A `DataError` of one process is raised in all, since the evaluation may go on after it."""
        try:
            yield
            self.gather(None)
        except DataError as error:
            self._item = None
            if self._world and not isinstance(error, _FailedElsewhere):
                self._world.gather(_FailedElsewhere(str(error)))  # it meets whichever `gather` the others reach next
            raise
