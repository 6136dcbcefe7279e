"""The sustain pedal: when it is down, and how long it lets notes sound."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from operator import attrgetter

import numpy as np

from ...media.midi_events import CONTROL, Event

CONTROLLERS = SUSTAIN, RESET_CONTROLLERS = 64, 121
HALF_WAY = 64  # of the pedal's travel, from which it holds
Press = tuple[int, int]  # the ticks at which it goes down and comes up


def presses_by_channel(events: Iterable[Event], end: int) -> dict[int, list[Press]]:
    """In order of time. Whichever track works a channel's pedal, it holds for all. None lasts beyond `end`."""
    presses: dict[int, list[Press]] = defaultdict(list)
    since: dict[int, int] = {}
    for event in sorted((event for event in events if event.kind == CONTROL), key=attrgetter("time")):
        if event.data[0] == SUSTAIN and event.data[1] >= HALF_WAY:
            since.setdefault(event.channel, event.time)
        elif event.data[0] in CONTROLLERS and event.channel in since:
            presses[event.channel].append((since.pop(event.channel), event.time))
    for channel, down in since.items():
        presses[channel].append((down, end))
    return {
        channel: [(down, min(up, end)) for down, up in own if down < min(up, end)] for channel, own in presses.items()
    }


def held_ends(times: np.ndarray, ends: np.ndarray, pitches: np.ndarray, presses: Sequence[Press]) -> np.ndarray:
    """A key that is let go under the pedal sounds until that comes up, or until it is struck again."""
    if not presses:
        return ends
    downs, ups = np.array(presses).T
    latest = np.searchsorted(downs, ends) - 1  # a press at the very tick of the release is too late
    held = np.where(latest >= 0, ups[latest], ends)
    order = np.lexsort((times, pitches))
    is_restruck = pitches[order[:-1]] == pitches[order[1:]]
    earlier, later = order[:-1][is_restruck], order[1:][is_restruck]
    held[earlier] = np.minimum(held[earlier], times[later])
    return np.maximum(ends, held)


def heard_presses(times: np.ndarray, ends: np.ndarray, presses: Iterable[Press]) -> list[Press]:
    """Those during which one of the notes sounds, from when it does."""
    order = np.argsort(times)
    times, reach = times[order], np.maximum.accumulate(ends[order])
    firsts = ((down, up, np.searchsorted(reach, down, "right")) for down, up in presses)
    return [(max(down, int(times[n])), up) for down, up, n in firsts if n < len(times) and times[n] < up]


def apart(presses: Iterable[Press], gap: int) -> list[Press]:
    """In order, each let go at least `gap` before the next. One that this leaves no time is dropped."""
    ordered = sorted(presses)
    cut = ((down, min(up, after[0] - gap) if after else up) for (down, up), after in zip_longest(ordered, ordered[1:]))
    return [(down, up) for down, up in cut if down < up]
