"""The limiter finds each modelled origin's level, and costs a healthy one no request. Time is simulated."""

from statistics import fmean

import pytest

from proxy.origin.queue import Queue
from proxy.origin.ticket import Endpoint, Ticket
from tests.support.simulation import (
    Database,
    Simulation,
    Traffic,
    collapsing,
    contending,
    saturating,
    unlimited,
)

slow = pytest.mark.slow
pods = pytest.mark.parametrize("pods", [1, 8])
seeds = pytest.mark.parametrize("seed", [100, *(pytest.param(seed, marks=slow) for seed in range(103, 105))])


def after(seconds, ok=True):
    return lambda _: (seconds, ok)


@pods
@seeds
@pytest.mark.parametrize(
    "model",
    [
        pytest.param({}, id="thrashing"),
        pytest.param({"refuses": True}, id="pool"),
        pytest.param({"shares_time": False}, id="settled-at-start", marks=slow),
        pytest.param({"slowdown": saturating}, id="saturating", marks=slow),
    ],
)
def test_500_offered_with_room_for_200_serves_160_within_10_seconds(model, pods, seed):
    run = Simulation(Database(**model), Traffic(500), pods=pods, seed=seed).run(15)
    assert min(run.served(6, 10), run.served(10, 15)) >= 160


@slow
@pods
@seeds
@pytest.mark.parametrize("slowdown", [collapsing, contending])
def test_steeper_and_smoother_curves_are_found_within_30_seconds(slowdown, pods, seed):
    assert (
        Simulation(Database(slowdown=slowdown), Traffic(500), pods=pods, seed=seed).run(50).served(30, 50)
        >= 160
    )


@pods
@seeds
@pytest.mark.parametrize(
    ("places", "latency"), [(20, 1.0), pytest.param(20, 0.01, marks=slow), pytest.param(200, 0.1, marks=slow)]
)
def test_origins_ten_times_slower_and_faster(places, latency, pods, seed):
    peak, scale = places / latency, max(1, latency / 0.1)
    traffic = Traffic(2.5 * peak, patience=3 * scale)
    run = Simulation(Database(places, latency), traffic, pods=pods, seed=seed).run(10 * scale)
    assert run.served(6 * scale, 10 * scale) >= 0.8 * peak


@pods
@seeds
@pytest.mark.parametrize(
    ("change", "peak"),
    [
        ({"places": 10}, 100),
        ({"latency": 0.2}, 100),
        pytest.param({"places": 40}, 400, marks=slow),
    ],
)
def test_a_change_of_capacity_is_followed(change, peak, pods, seed):
    run = Simulation(Database(), Traffic(500), pods=pods, seed=seed).change(8, **change).run(24)
    assert run.served(14, 24) >= 0.8 * peak


@pods
@pytest.mark.parametrize("minutes", [1, pytest.param(10, marks=slow)])
def test_mild_overload_does_not_make_the_limit_creep_up(pods, minutes):
    run, limits = Simulation(Database(), Traffic(230), pods=pods, seed=100), []
    for second in range(15, 60 * minutes + 1, 5):
        limits.append(run.run(second).limit)
    at_the_end = limits[-len(limits) // 4 :]
    print(f"the limits add up to {fmean(limits[:4]):.1f} at first and {fmean(at_the_end):.1f} at the end")
    assert (fmean(at_the_end) < 27, run.served(60 * minutes - 30, 60 * minutes) >= 160) == (True, True)


@pods
@seeds
def test_forwarded_reads_are_held_back_in_distress_and_freed_after_it(pods, seed):
    quiet, flood = Traffic(50, is_fill=False), Traffic(450, is_fill=False, start=10, end=28)
    run = Simulation(Database(), quiet, flood, pods=pods, seed=seed).run(45)
    assert (run.served(22, 28) >= 160, run.lost(32)) == (True, 0)
    assert not any(pod.limiter.limit.is_distressed for pod in run.pods)


@slow
@pytest.mark.parametrize("skew", [0.05, 0.1])
def test_pods_whose_clocks_differ_a_little_still_agree(skew):
    assert Simulation(Database(), Traffic(500), pods=8, seed=100, skew=skew).run(120).served(60, 120) >= 160


def test_other_endpoints_neither_hide_the_distress_nor_suffer_from_it():
    others = [
        Traffic(300, "health", is_fill=False, answer=after(0.001)),
        Traffic(name="polls", clients=100, patience=60, is_fill=False, answer=after(11)),
    ]
    run = Simulation(Database(), Traffic(500), *others, seed=100).run(24)
    assert (run.served(14, 24) >= 160, run.lost(name="health"), run.lost(name="polls")) == (True, 0, 0)


def test_under_standing_overload_answers_and_refusals_are_quick():
    run = Simulation(Database(), Traffic(500, patience=60), seed=100).run(12)
    assert max(read.ended - read.arrived for read in run.reads if read.fate and read.arrived > 6) < 0.6


def test_a_ceiling_is_never_passed():
    run = Simulation(Database(slowdown=unlimited), Traffic(500), seed=100, max_concurrency=10).run(5)
    assert run.peak == 10


def two_speeds(random):
    return 0.002 if random.random() < 0.8 else 0.5, True


HEALTHY = {
    "200 ms": (Database(latency=0.2, slowdown=unlimited), Traffic(300, patience=2)),
    "a heavy tail": (
        Database(latency=0.2, slowdown=unlimited, spread=1),
        Traffic(300, patience=20, is_fill=False),
    ),
    "two speeds": (Database(), Traffic(300, answer=two_speeds)),
    "a burst at a small pool": (Database(8, 0.02, saturating), Traffic(burst=3000, patience=30)),
    "more clients than workers": (
        Database(4, 0.02, saturating),
        Traffic(clients=200, patience=10, is_fill=False),
    ),
    "one core at 80%": (Database(1, 0.005, saturating, spread=0.8), Traffic(160)),
    "2 s": (Database(latency=2, slowdown=unlimited), Traffic(25, patience=10)),
    "long polls": (Database(), Traffic(burst=100, patience=60, answer=after(11))),
}


@pods
@seeds
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_origin_loses_no_request(name, pods, seed):
    database, traffic = HEALTHY[name]
    assert Simulation(database, traffic, pods=pods, seed=seed).run(15).lost() == 0


@pods
@seeds
def test_an_origin_that_becomes_ten_times_slower_for_all_loads_loses_no_request(pods, seed):
    run = Simulation(Database(latency=0.02, slowdown=unlimited), Traffic(300), pods=pods, seed=seed)
    assert run.change(3, latency=0.2).run(10).lost() == 0


@pytest.mark.parametrize("moment", [0.9, 1.1, 1.3, 1.5])
def test_one_pause_of_the_origin_during_a_cold_start_loses_no_request(moment):
    run = Simulation(Database(latency=0.2, slowdown=unlimited, spread=0.005), Traffic(300, patience=2))
    assert run.change(moment, latency=0.4).change(moment + 0.2, latency=0.2).run(6).lost() == 0


@seeds
def test_two_milliseconds_more_on_a_quick_origin_are_no_reason_to_hold_calls_back(seed):
    def served(hiccup):
        database = Database(64, 0.001, lambda load: 1 + 2 * load**0.5, shares_time=False)
        simulation = Simulation(database, Traffic(clients=64), seed=seed)
        simulation.change(0.2, latency=hiccup).change(0.3, latency=0.001)
        return simulation.run(2).served(1.5, 2), simulation.pods[0].limiter.limit.since > 0

    (usual, _), (after_a_hiccup, was_alarmed) = served(0.001), served(0.1)
    assert was_alarmed and after_a_hiccup > 0.8 * usual


@pytest.mark.parametrize(("pause", "sheds"), [(0.1, True), (1, False)])
def test_calls_that_were_lost_before_a_pause_cost_later_ones_nothing(pause, sheds):
    queue, ticket = Queue(), Ticket(Endpoint(), is_fill=True)
    queue.add(ticket)
    queue.judge(10, 0.01, may_shed=True, is_proven=True)
    queue.add(Ticket(ticket.endpoint, is_fill=True))
    queue.judge(10.45, 0.01, may_shed=True, is_proven=True)
    for waiting in list(queue.lines[ticket.endpoint]):
        queue.remove(waiting)
    queue.lost = 50
    queue.judge(10.45 + pause, 0.01, may_shed=True, is_proven=True)
    assert queue.is_overloaded is sheds
