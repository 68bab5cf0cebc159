"""What is compared, and how it is timed."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Run = Callable[[], object]

WINDOW_SECONDS = 0.05
PARKING_SECONDS = 0.01  # lets the previous contestant's spinning threads go to sleep


@dataclass(frozen=True)
class Contestant:
    """`runs` are taken in turn. `result` reads the first one's output, where it can be checked."""

    runs: Sequence[Run]
    result: Callable[[], Array] | None = None


@dataclass(frozen=True)
class Row:
    """One claim: the time of the fastest of `rivals` over the time of `ours` should reach `target`."""

    section: str
    label: str
    ours: str
    rivals: tuple[str, ...]
    target: float | None = None
    same_result: bool = False
    """Whether the rivals compute the same values from the same data."""
    ceiling: tuple[str, float] | None = None
    """A contestant that measures a hardware limit, and our work as a multiple of its work."""

    @property
    def title(self) -> str:
        return f"{self.section} {self.label}"


@dataclass
class Heat:
    """Rows that share one race. A contestant is set up only if a selected row needs it."""

    entrants: dict[str, Callable[[], Contestant]] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    row: Row
    seconds: Mapping[str, float]

    @property
    def ratio(self) -> float:
        return min(self.seconds[name] for name in self.row.rivals) / self.seconds[self.row.ours]

    @property
    def share_of_ceiling(self) -> float | None:
        if self.row.ceiling is None:
            return None
        name, work = self.row.ceiling
        return work * self.seconds[name] / self.seconds[self.row.ours]


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, float]:
    """Seconds a call. Contestants take turns in each round and the best round counts, so noise hits all."""
    best = dict.fromkeys(contestants, math.inf)
    turns = {name: itertools.cycle(contestant.runs) for name, contestant in contestants.items()}
    for _ in range(rounds):
        for name, turn in turns.items():
            time.sleep(PARKING_SECONDS)
            if best[name] < WINDOW_SECONDS:
                next(turn)()  # wakes its threads
            calls, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < WINDOW_SECONDS:
                next(turn)()
                calls += 1
                elapsed = time.perf_counter() - start
            best[name] = min(best[name], elapsed / calls)
    return best


def check_agreement(row: Row, contestants: Mapping[str, Contestant]) -> None:
    """Catches a contestant that was given other work. The bound leaves room for the peers' 16-bit sums."""
    read_ours = contestants[row.ours].result
    for name in row.rivals:
        read_theirs = contestants[name].result
        if read_ours is None or read_theirs is None:
            raise SystemExit(f"{row.title}: {name} or {row.ours} has no result to check")
        ours = read_ours()
        error = np.linalg.norm(ours - read_theirs()) / np.linalg.norm(ours)
        if not error < 0.15:
            raise SystemExit(f"{row.title}: {name} differs from {row.ours} by {error:.0%}")


def run_heat(heat: Heat, rows: Sequence[Row], rounds: int) -> list[Outcome]:
    needed = {name for row in rows for name in (row.ours, *row.rivals)}
    needed |= {row.ceiling[0] for row in rows if row.ceiling}
    contestants = {name: make() for name, make in heat.entrants.items() if name in needed}
    seconds = race(contestants, rounds)
    for row in rows:
        if row.same_result:
            check_agreement(row, contestants)
    return [Outcome(row, seconds) for row in rows]
