"""Rows are sampled in turn, in shuffled order, so that a machine that drifts slows them all alike."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from archbench.errors import MODEL_FAILURES, describe
from archbench.progress import Advance, unwatched

MIN_ROUNDS, MAX_ROUNDS = 20, 500
STABLE_WINDOW, STABLE_WITHIN = 3, 0.05
MAX_WARMUP_SECONDS = 5.0

# Does the work once, and returns the seconds of each thing that it timed.
Trial = Callable[[], Mapping[str, float]]


@dataclass
class Sampled:
    milliseconds: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None


def expected_rounds(seconds_a_round: float, budget: float) -> float:
    return min(MAX_ROUNDS, max(MIN_ROUNDS, budget / max(seconds_a_round, 1e-9)))


def sample(
    trials: Mapping[str, Trial],
    budget: float,
    advance: Advance = unwatched,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Sampled]:
    """Sample for about `budget` seconds. Every sample is kept, and a trial that raises drops out alone."""
    results = {name: Sampled() for name in trials}
    running = list(trials)

    def each(action: Callable[[str], None]) -> None:
        for name in running.copy():
            try:
                action(name)
            except MODEL_FAILURES as error:
                results[name] = Sampled(error=describe(error))
                running.remove(name)

    def take_turn(name: str) -> None:
        trials[name]()  # refills the caches that the row before has emptied
        for stage, seconds in trials[name]().items():
            results[name].milliseconds.setdefault(stage, []).append(1000 * seconds)

    advance(0, "warming up")
    each(lambda name: _warm_up(trials[name], clock))
    order, collecting = random.Random(0), gc.isenabled()
    gc.disable()
    try:
        start = clock()
        for rounds in range(1, MAX_ROUNDS + 1):
            order.shuffle(running)
            each(take_turn)
            gc.collect(0)
            expected = expected_rounds((clock() - start) / rounds, budget)
            advance(min(1, rounds / expected), f"round {rounds}")
            if rounds >= expected:
                break
    finally:
        if collecting:
            gc.enable()
    return results


def _warm_up(trial: Trial, clock: Callable[[], float]) -> None:
    """Call until the last few calls are no longer faster than the few before them."""
    trial()  # autotuning and lazy loading may take any time, so they stay outside the limit
    start = clock()
    seconds: list[float] = []
    while clock() - start < MAX_WARMUP_SECONDS:
        seconds.append(max(trial().values()))
        if len(seconds) >= 2 * STABLE_WINDOW:
            before, last = seconds[-2 * STABLE_WINDOW : -STABLE_WINDOW], seconds[-STABLE_WINDOW:]
            if statistics.median(last) >= (1 - STABLE_WITHIN) * statistics.median(before):
                return
