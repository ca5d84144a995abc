import numpy as np
import pytest

from archbench.latency import sample, summarise
from archbench.latency.sampler import MIN_ROUNDS


class FakeMachine:
    """Time passes only when a trial runs."""

    def __init__(self, slowness=lambda seconds: 1):
        self.seconds, self.slowness, self.calls = 0.0, slowness, []

    def now(self):
        return self.seconds

    def trial(self, name, cost):
        def call():
            self.calls.append(name)
            taken = cost(self.calls.count(name)) * self.slowness(self.seconds)
            self.seconds += taken
            return {"forward": taken}

        return call

    def sample(self, budget, **costs):
        return sample({name: self.trial(name, cost) for name, cost in costs.items()}, budget, clock=self.now)


def test_drift_does_not_change_a_ratio():
    machine = FakeMachine(lambda seconds: 1 + seconds / 10)
    results = machine.sample(10, a=lambda _: 0.01, b=lambda _: 0.02)
    a, b = (summarise(results[name].milliseconds["forward"]).median for name in "ab")
    assert b / a == pytest.approx(2, rel=0.01)
    assert machine.seconds == pytest.approx(10, abs=0.6)


def test_each_round_has_every_row_in_a_shuffled_order():
    machine = FakeMachine()
    machine.sample(0, **dict.fromkeys("abc", lambda _: 0.01))
    rounds = np.reshape(machine.calls[-MIN_ROUNDS * 6 :: 2], (MIN_ROUNDS, 3))
    assert all(sorted(names) == ["a", "b", "c"] for names in rounds)
    assert len({tuple(names) for names in rounds}) > 3


def test_slow_first_calls_are_not_sampled():
    results = FakeMachine().sample(0, a=lambda call: 30 if call == 1 else max(0.01, 0.2 * 0.8**call))
    assert results["a"].milliseconds["forward"] == [10] * MIN_ROUNDS


def test_a_row_that_fails_drops_out_alone():
    results = FakeMachine().sample(0, a=lambda _: 0.01, b=lambda call: 0.01 if call < 15 else 1 / 0)
    assert "ZeroDivisionError" in results["b"].error and not results["b"].milliseconds
    assert len(results["a"].milliseconds["forward"]) == MIN_ROUNDS


def test_outliers_move_p95_and_not_the_median():
    timing = summarise([10] * 90 + [500] * 10)
    assert (timing.median, timing.low, timing.high, timing.p95) == (10, 10, 10, 500)


@pytest.mark.parametrize(("count", "ranks"), [(6, (1, 6)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_is_the_sign_tests(count, ranks):
    timing = summarise(range(1, count + 1))
    assert (timing.low, timing.high) == ranks


def test_the_interval_covers_a_skewed_median():
    timings = [summarise(row) for row in np.random.default_rng(0).lognormal(0, 1, (1000, 30))]
    assert 0.94 <= np.mean([timing.low <= 1 <= timing.high for timing in timings]) <= 0.98
