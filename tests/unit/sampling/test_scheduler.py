"""The real scheduler, on a simulated machine."""

import math
import random
from collections import Counter
from itertools import pairwise
from statistics import median

import pytest
from support import CATALOGUE, record_simulated_run

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.errors import UserError
from asv_jax.sampling import policy
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.sampling.scheduler import Scheduler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.storage.records import ResultSet, SampleError
from asv_jax.storage.run_file import RunWriter
from asv_jax.suites.series import Suite
from bench.simulation import (
    SimulatedMachine,
    create_bimodal_noise,
    create_busy_host,
    create_busy_schedule,
    create_drifting_host,
    create_stalling_host,
    create_steady_noise,
    describe_benchmark,
    simulate_run,
)

RELEASES = CATALOGUE.releases
BUILDS = [release.label for release in RELEASES]


def list_rounds(history):
    """Return the (case, build) pairs of each round, in sampling order."""
    rounds = {}
    for analysis in history.analyses:
        for observation in analysis.records.observations:
            key = observation.run.id, observation.round
            rounds.setdefault(key, []).append((analysis.series.params["case"], observation.build))
    return [rounds[key] for key in sorted(rounds)]


def test_first_rounds_of_each_case_shuffle_all_builds():
    history, machine = simulate_run({"a": [1] * 8, "b": [1] * 8})
    first, second = list_rounds(history)[:2]
    assert first != second
    assert sorted(first) == sorted(second) == sorted(("a", build) for build in BUILDS[:8])
    assert [case for _, (case,) in machine.taken] == ["a"] * 16 + ["b"] * 16


def test_further_rounds_go_only_to_the_candidate_change():
    history, machine = simulate_run({"a": [1] * 4 + [2] * 4})
    counts = Counter(build for build, _ in machine.taken)
    assert {build for build, count in counts.items() if count > 2} == set(BUILDS[3:5])
    (candidate_change,) = history.analyses[0].records.candidate_changes
    assert (candidate_change.before, candidate_change.after, candidate_change.round) == (*BUILDS[3:5], 2)


@pytest.mark.parametrize("max_live_count", [2, 4, math.inf])
def test_long_timeline_is_sampled_in_blocks_that_hold_each_adjacent_pair(max_live_count):
    history, _ = simulate_run({"a": [1] * 42}, max_live_count=max_live_count)
    assert max(map(len, list_rounds(history))) == min(max_live_count, policy.MAX_BLOCK_SIZE)
    assert min(len(history.analyses[0].get_paired_values(*pair)) for pair in pairwise(BUILDS[:42])) >= 2


def test_quick_run_of_a_long_timeline_keeps_few_processes_alive():
    machine, suite = SimulatedMachine({"a": dict.fromkeys(BUILDS, 1)}), Suite([describe_benchmark()])
    writer = RunWriter(ResultSet("box", {"name": "simulated"}), None, quick=True)
    Scheduler(machine, writer, suite, Thresholds(), family=1).sample_once(list(suite.series.values()), BUILDS)
    assert {build for build, _ in machine.taken} == set(BUILDS)
    assert max(map(len, machine.prepared)) == policy.MAX_BLOCK_SIZE


def test_error_does_not_accumulate_over_blocks():
    history, _ = simulate_run({"a": [1] * 42}, noise=create_steady_noise(0.02))
    near, far = (history.analyses[0].compare_builds(BUILDS[1], build) for build in (BUILDS[9], BUILDS[40]))
    assert far.ci_half_width < 1.3 * near.ci_half_width


@pytest.mark.parametrize(("core_count", "group_count"), [(1, 7), (4, 4), (64, 3)])
def test_idle_cores_set_up_further_rounds_at_once(core_count, group_count):
    history, machine = simulate_run({"a": [1, 2]}, core_count=core_count)
    assert (len(history.analyse_history().findings), len(list_rounds(history))) == (1, 7)
    assert len(machine.cycle_counts) == group_count


def test_cycles_go_to_the_noise_that_they_can_reduce():
    def count_cycles(**machine):
        plan_options = {"min_rounds": 12}
        return median(simulate_run({"a": [1, 1]}, plan_options=plan_options, **machine)[1].cycle_counts[6:])

    rng = random.Random(0)
    assert count_cycles() == policy.MIN_CYCLE_COUNT
    host_cycle_count = count_cycles(host=create_stalling_host(rng))
    process_cycle_count = count_cycles(host=create_stalling_host(rng), noise=create_steady_noise(0.4))
    assert host_cycle_count > 3 * process_cycle_count


@pytest.mark.parametrize("seed", range(5))
def test_small_change_is_confirmed_on_a_busy_host(seed):
    rng = random.Random(seed)
    host = create_busy_host(rng, create_busy_schedule(rng, 0.02, 0.3))
    history, _ = simulate_run({"a": [1, 1.03]}, Thresholds(1.02), host=host, rng=rng)
    (finding,) = history.analyse_history().findings
    assert finding.comparison.ratio == pytest.approx(1.03, abs=0.01)


def test_estimates_are_those_of_the_quiet_rounds():
    rng = random.Random(0)
    host = create_busy_host(rng, lambda now: now % 4 > 1)
    history, _ = simulate_run({"a": [1] * 42}, host=host, rng=rng)
    assert [history.analyses[0].get_value(build) for build in BUILDS[:42]] == pytest.approx([1] * 42, rel=0.05)


def test_samples_that_suggest_a_change_cannot_confirm_it(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1, 5]}, plan_options={"until_decided": False, "min_rounds": 20})
    assert history.analyse_history().findings == []
    history = record_simulated_run(tmp_path, {"a": [1, 5]}, plan_options={"resume": True})
    assert (len(history.analyse_history().findings), len(list_rounds(history))) == (1, 23)


def test_change_point_narrows_once_intermediate_releases_are_measured(tmp_path):
    record_simulated_run(tmp_path, {"a": [1, 9]}, releases=[RELEASES[0], RELEASES[3]])
    history = record_simulated_run(tmp_path, {"a": [1, 1, 9, 9]}, plan_options={"resume": True})
    assert [(finding.before, finding.after) for finding in history.analyse_history().findings] == [
        (RELEASES[1], RELEASES[2])
    ]


def test_builds_over_capacity_are_sampled_in_overlapping_groups():
    history, machine = simulate_run(
        {"a": [1] * 6 + [3] * 6}, capacity=4, noise=create_steady_noise(0.03), host=create_drifting_host
    )
    assert max(map(len, machine.prepared)) == 4
    near, far = (history.analyses[0].compare_builds(BUILDS[0], build) for build in (BUILDS[1], BUILDS[11]))
    assert (far.verdict, far.pair_count) == ("worse", 0)
    assert far.low < 3 < far.high
    assert far.ci_half_width > 1.3 * near.ci_half_width


def test_cliff_cases_share_rounds_on_a_single_build(tmp_path):
    history = record_simulated_run(tmp_path, {"slow": [9], "other": [1], "fast": [1]}, cliffs=[("slow", "fast")])
    assert {frozenset(case for case, _ in taken) for taken in list_rounds(history)} == {
        frozenset({"slow", "fast"}),
        frozenset({"other"}),
    }
    assert [finding.kind for finding in history.analyse_history().findings] == ["cliff"]


@pytest.mark.parametrize(("steepness", "rounds"), [(150, 4), (5, 11)])
def test_larger_cliff_is_confirmed_in_fewer_rounds(tmp_path, steepness, rounds):
    history = record_simulated_run(tmp_path, {"slow": [steepness], "fast": [1]}, cliffs=[("slow", "fast")])
    assert ([finding.kind for finding in history.analyse_history().findings], len(list_rounds(history))) == (
        ["cliff"],
        rounds,
    )


def test_higher_effort_resumes_only_inconclusive_comparisons(tmp_path):
    true_values, source = {"a": [1] * 12}, {"noise": create_steady_noise(0.07)}
    before = record_simulated_run(tmp_path, true_values, source=source)
    assert len(
        list_rounds(record_simulated_run(tmp_path, true_values, source=source, plan_options={"resume": True}))
    ) == len(list_rounds(before))
    after = record_simulated_run(tmp_path, true_values, source=source, plan_options={"resume": True, "effort": 10})
    assert len(after.analyse_history().inconclusive) <= 1 < len(before.analyse_history().inconclusive)
    assert after.analyse_history().findings == []
    assert len(list_rounds(after)[-1]) < 12


@pytest.mark.parametrize("text", ["lots", "0.5", "nan", "inf"])
def test_invalid_effort_is_rejected(monkeypatch, text):
    monkeypatch.setenv("ASV_JAX_EFFORT", text)
    with pytest.raises(UserError, match=r"ASV_JAX_EFFORT.*such as 3"):
        SamplingSettings()


def test_cases_with_one_process_key_share_a_sample(tmp_path):
    taken = []
    record_simulated_run(
        tmp_path, {"f": [1, 1], "g": [2, 2]}, case_metadata={"process": "script"}, source={"taken": taken}
    )
    assert {tuple(cases) for _, cases in taken} == {("f", "g")}


def test_timeout_is_retried_only_where_it_could_be_a_finding():
    timeout_error = SampleError("hung", "timed out")
    history, machine = simulate_run({"a": [1, timeout_error, timeout_error, timeout_error]})
    counts = Counter(build for build, _ in machine.taken)
    assert [counts[build] for build in BUILDS[1:4]] == [3, 1, 1]
    assert [finding.kind for finding in history.analyse_history().findings] == ["failure"]


def test_smaller_factor_takes_more_rounds():
    usual, few = simulate_run({"a": [1, 1.05]}, noise=create_steady_noise(0.01))
    fine, many = simulate_run({"a": [1, 1.05]}, Thresholds(1.03), noise=create_steady_noise(0.01))
    assert [len(history.analyse_history().findings) for history in (usual, fine)] == [0, 1]
    assert len(few.taken) < len(many.taken)


def test_bimodal_samples_report_both_modes(tmp_path):
    source = {"noise": create_bimodal_noise(0.4, 2)}
    estimate = (
        record_simulated_run(tmp_path, {"a": [1]}, plan_options={"min_rounds": 20}, source=source)
        .analyses[0]
        .get_result(BUILDS[0])
        .estimate
    )
    assert estimate.modes == pytest.approx((1, 2), rel=0.05)
    assert (
        simulate_run({"a": [1, 1]}, noise=create_steady_noise(0.1))[0].analyses[0].get_result(BUILDS[0]).estimate.modes
        is None
    )


def test_host_with_two_speeds_gives_a_build_no_second_mode():
    rng = random.Random(0)
    host = create_busy_host(rng, lambda now: now % 4 > 2)
    history, _ = simulate_run({"a": [1, 1]}, plan_options={"min_rounds": 20}, host=host, rng=rng)
    estimate = history.analyses[0].get_result(BUILDS[0]).estimate
    assert max(estimate.samples) > 1.5 * min(estimate.samples)
    assert estimate.modes is None


@pytest.mark.parametrize(
    ("requested", "recorded", "expected"),
    [
        ("e", "abcd", SamplingPlan(["d", "e"], reference_pairs=(("a", "e"),))),
        ("de", "abcd", SamplingPlan(["d", "e"], reference_pairs=(("a", "e"),))),
        ("c", "abde", SamplingPlan(["b", "c", "d"])),
        ("a", "bcd", SamplingPlan(["a", "b"], reference_pairs=(("d", "a"),))),
        ("b", "a", SamplingPlan(["a", "b"])),
        ("bd", "abcde", SamplingPlan(["b", "d"])),
        ("bd", "", SamplingPlan(["b", "d"])),
    ],
)
def test_only_a_new_release_gets_reference_builds(requested, recorded, expected):
    assert policy.plan_reference_builds(list(requested), set(recorded), list("abcde")) == expected


def test_error_does_not_accumulate_over_incremental_runs(tmp_path):
    rng = random.Random(0)
    for count in range(2, 13):
        plan = policy.plan_reference_builds(BUILDS[count - 1 : count], set(BUILDS[: count - 1]), BUILDS[:count])
        source = {"noise": create_steady_noise(0.03), "speed": rng.uniform(1, 2), "rng": rng}
        history = record_simulated_run(tmp_path, {"a": [1] * count}, plan_options=vars(plan), source=source)
    near, far = (history.analyses[0].compare_builds(BUILDS[0], build) for build in (BUILDS[3], BUILDS[11]))
    assert (far.verdict, history.analyse_history().findings) == ("same", [])
    assert far.ci_half_width < 1.5 * near.ci_half_width
