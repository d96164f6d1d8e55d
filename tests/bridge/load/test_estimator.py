"""The load estimator, on timelines of measurements."""

import pytest

from bridge.load.estimator import FEWEST_CALLS, MEASURE_SECONDS, Estimator, Measurement


def run(estimator, seconds, calls, cpu, busy=None, late_ms=0.5):
    """Adds steady measurements, and returns whether the node was ever full during them."""
    was_full = False
    for _ in range(round(seconds / MEASURE_SECONDS)):
        estimator.add(Measurement(calls, cpu, busy or cpu, late_ms / 1000))
        was_full |= estimator.is_full
    return was_full


@pytest.fixture
def estimator():
    return Estimator()


def test_limit_leaves_headroom_and_counts_time_spent_waiting_for_a_core(estimator):
    run(estimator, 2, calls=100, cpu=0.25)
    assert estimator.limit == pytest.approx(340)
    run(estimator, 4, calls=100, cpu=0.25, busy=0.5)
    assert estimator.limit == pytest.approx(170)


def test_calls_that_have_only_just_begun_are_no_evidence_of_room(estimator):
    run(estimator, 2, calls=75, cpu=0.25)
    run(estimator, 0.75, calls=150, cpu=0.25)
    assert estimator.limit == pytest.approx(255)


@pytest.mark.parametrize(
    ("cpu", "busy", "limit"), [(0.4, 0.4, 136), (0.2, 0.6, 50), (0.8, 0.8, 42)]
)
def test_spare_time_beside_a_few_calls_and_many_webhooks_is_room(estimator, cpu, busy, limit):
    run(estimator, 2, calls=30, cpu=cpu, busy=busy)
    assert round(estimator.limit) == limit


def test_idle_node_vouches_only_for_a_few_calls(estimator):
    run(estimator, 20, calls=0, cpu=0.002)
    assert (estimator.limit, estimator.is_full) == (FEWEST_CALLS, False)


@pytest.mark.parametrize("trouble", [{"busy": 0.9}, {"busy": 0.5, "late_ms": 12}])
def test_lasting_load_makes_a_node_full_until_it_has_clearly_fallen(estimator, trouble):
    run(estimator, 10, calls=200, cpu=0.4)
    assert not run(estimator, 3, calls=200, cpu=0.4, **trouble)
    assert run(estimator, 0.5, calls=200, cpu=0.4, **trouble)
    run(estimator, 20, calls=190, cpu=0.4, busy=0.78)
    assert estimator.is_full
    run(estimator, 2, calls=170, cpu=0.4, busy=0.7)
    assert not estimator.is_full
    assert not run(estimator, 20, calls=190, cpu=0.4, busy=0.78)


@pytest.mark.parametrize(
    "stall",
    [
        pytest.param({"seconds": 0.25, "cpu": 1, "late_ms": 400}, id="collection"),
        pytest.param({"seconds": 0.25, "cpu": 0.001, "late_ms": 60_000}, id="suspended"),
        pytest.param({"seconds": 2.5, "cpu": 1, "late_ms": 80}, id="mass drop"),
    ],
)
def test_one_stall_is_no_overload_even_with_many_calls(estimator, stall):
    run(estimator, 10, calls=300, cpu=0.6)
    assert not run(estimator, calls=300, **stall)
    assert not estimator.is_late
    assert not run(estimator, 1, calls=300, cpu=0.6)
    assert estimator.limit > 400


def test_start_up_is_no_overload(estimator):
    assert not run(estimator, 5, calls=100, cpu=1, late_ms=10)


@pytest.mark.parametrize(("calls", "cpu"), [(3, 1.0), (FEWEST_CALLS - 1, 0.5), (60, 0.12)])
def test_delay_that_few_calls_do_not_explain_is_reported_but_refuses_nobody(estimator, calls, cpu):
    assert not run(estimator, 60, calls, cpu, busy=1, late_ms=40)
    assert estimator.limit > calls
    assert (estimator.is_late, estimator.lateness_seconds) == (True, pytest.approx(0.04))


def test_audio_is_late_until_it_has_been_on_time_for_a_while(estimator):
    run(estimator, 60, calls=0, cpu=0.1, late_ms=40)
    run(estimator, 3, calls=1, cpu=0.1, late_ms=40)
    assert not estimator.is_late
    run(estimator, 1, calls=1, cpu=0.1, late_ms=40)
    run(estimator, 8, calls=1, cpu=0.1)
    assert estimator.is_late
    run(estimator, 1, calls=1, cpu=0.1)
    assert not estimator.is_late
