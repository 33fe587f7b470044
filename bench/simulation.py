"""A simulated machine under the real scheduler, store and analysis. The tests and the benchmark both use it."""

import csv
import math
import random
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from asv_jax.analysis import comparisons
from asv_jax.analysis.history import History
from asv_jax.builds.catalogue import COMMITTED_CATALOGUE_PATH, Catalogue, read_releases
from asv_jax.sampling.cycles import time_in_cycles
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.sampling.scheduler import Scheduler, group_series
from asv_jax.storage.records import ResultSet, SampleError
from asv_jax.storage.run_file import RunWriter, Sample
from asv_jax.suites.series import Suite

RELEASES = Catalogue(read_releases(COMMITTED_CATALOGUE_PATH)).releases
ROUNDS_DIRECTORY = Path(__file__).parents[1] / "tests/data/rounds"
SETUP_SECONDS, BURST_SECONDS, CALL_SECONDS = 0.1, 0.006, 0.001  # simulated, for one process
BUSY_SLOWDOWN = 1.7


def describe_benchmark(
    name="m.W.time_run", values=("a",), unit="seconds", version="1", cliffs=(), case_metadata=None, **overrides
):
    owner, method = name.split(".")[-2:]
    benchmark_metadata = {"module": "m", "owner": owner, "method": method, "cases": [case_metadata or {}] * len(values)}
    return {
        "name": name,
        "type": {"time": "time", "peakmem": "peakmemory"}.get(method.partition("_")[0], "track"),
        "unit": unit,
        "version": version,
        "code": "",
        "params": [[repr(value) for value in values], ["'cpu'"]],
        "param_names": ["case", "device"],
        "asv_jax": benchmark_metadata | {"cliffs": [["case", repr(slow), repr(fast)] for slow, fast in cliffs]},
        **overrides,
    }


def create_steady_noise(spread):
    return lambda rng: rng.lognormvariate(0, spread)


def create_bimodal_noise(share, factor):
    return lambda rng: rng.lognormvariate(0, 0.03) * (factor if rng.random() < share else 1)


def sample_stall_noise(rng):
    return rng.lognormvariate(0, 0.03) + (rng.random() < 0.15) * rng.expovariate(1)


def load_recorded_noise(name):
    """Return a noise function per case of a real run on 42 releases: its samples divided by their release's median."""
    samples = defaultdict(lambda: defaultdict(list))
    with (ROUNDS_DIRECTORY / f"{name}.csv").open() as stream:
        for row in csv.DictReader(stream):
            samples[row["case"]][row["release"]].append(float(row["run_s"]))
    pools = [[value / median(values) for values in case.values() for value in values] for case in samples.values()]
    return [lambda rng, pool=pool: rng.choice(pool) for pool in pools]


def create_busy_schedule(rng, min_seconds, max_seconds):
    """Return a predicate of the time that is true half of the time, in stretches of the given durations."""
    edges = [0.0]

    def is_busy(now):
        while edges[-1] <= now:
            edges.append(edges[-1] + rng.uniform(min_seconds, max_seconds))
        return bisect(edges, now) % 2 == 0

    return is_busy


# A host is a function of a round's builds. It returns a function of a process's index, the cycle and the time, which
# gives a burst's slowdown.
def create_quiet_host(builds):
    return lambda index, cycle, now: 1


def create_drifting_host(builds):
    """The speed drifts by 1.5x over about a minute."""
    return lambda index, cycle, now: math.exp(0.2 + 0.2 * math.sin(now / 10))


def create_busy_host(rng, is_busy, slowdowns=None):
    """`slowdowns` has the builds whose code a busy host does not slow by `BUSY_SLOWDOWN`."""

    def get_slowdown(build, now):
        return rng.lognormvariate(0, 0.02) * ((slowdowns or {}).get(build, BUSY_SLOWDOWN) if is_busy(now) else 1)

    return lambda builds: lambda index, cycle, now: get_slowdown(builds[index], now)


def create_stalling_host(rng):
    """Each burst is slowed separately, so cycles remove nothing. Within a round, that makes errors anticorrelated."""
    return lambda builds: lambda index, cycle, now: 1 + rng.expovariate(3)


def load_recorded_bursts():
    """Return real rounds of eight processes of one build, by case. Each has a row of bursts for each process."""
    rounds = defaultdict(lambda: defaultdict(list))
    with (ROUNDS_DIRECTORY / "bursts.csv").open() as stream:
        for row in csv.DictReader(stream):
            rounds[row["case"]][row["round"]].append([float(row[key]) for key in row if key.startswith("cycle_")])
    return {case: list(tables.values()) for case, tables in rounds.items()}


def create_replayed_host(rng, rounds):
    quiet_seconds = min(median(cycle) for table in rounds for cycle in zip(*table, strict=True))

    def start_round(builds):
        rows = rng.sample(rng.choice(rounds), len(builds))
        return lambda index, cycle, now: rows[index][cycle % len(rows[index])] / quiet_seconds

    return start_round


@dataclass
class SimulatedMachine:
    """A sample source. `truth` has each case's value on each build: a number, or None for a crash."""

    truth: dict[str, dict[str, float | SampleError | None]]
    noise: object = field(default_factory=lambda: create_steady_noise(0.003))  # of a process, in all its bursts
    host: object = create_quiet_host
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    speed: float = 1.0
    capacity: int = 100
    max_live_count: float = math.inf
    core_count: int = 1
    axis: str = "case"  # the parameter that indexes `truth`
    now: float = 0.0
    taken: list = field(default_factory=list)
    prepared: list = field(default_factory=list)
    cycle_counts: list = field(default_factory=list)  # of each group of live processes

    def prepare_builds(self, builds):
        self.prepared.append(builds)
        return set()

    def restart_build(self, build):
        self.now += 0.5

    def get_max_live_count(self, series):
        return self.max_live_count

    def count_parallel_setups(self, series):
        return self.core_count

    def _measure_slowdowns(self, builds, precision):
        get_slowdown = self.host(builds)
        self.cycle_counts.append(0)

        def run_cycle(indices, cycle, burst_seconds):
            self.cycle_counts[-1], bursts = cycle + 1, {}
            for index in self.rng.sample(indices, len(indices)):
                self.now += BURST_SECONDS
                bursts[index] = CALL_SECONDS * get_slowdown(index, cycle, self.now)
            return bursts

        durations = time_in_cycles(list(range(len(builds))), run_cycle, lambda: self.now, precision)
        return [durations[index] / CALL_SECONDS for index in range(len(builds))]

    def _get_result(self, build, series, slowdown):
        true_value = self.truth[series.params[self.axis]][build]
        if true_value is None or isinstance(true_value, SampleError):
            return true_value or SampleError("failed", "crashed: <b>boom</b>")
        return float(f"{true_value * self.speed * slowdown * self.noise(self.rng):.6g}")

    def take_samples(self, processes, cached, precision):
        start_time = self.now
        self.now += SETUP_SECONDS * len(processes)
        self.taken += [(build, [one.params[self.axis] for one in series]) for build, series in processes]
        slowdowns = self._measure_slowdowns([build for build, _ in processes], precision)
        seconds = (self.now - start_time) / len(processes)
        return [
            Sample({one.name: self._get_result(build, one, slowdown) for one in series}, seconds)
            for (build, series), slowdown in zip(processes, slowdowns, strict=True)
        ]


def measure_builds(machine, suite, writer, plan, thresholds=None, releases=RELEASES, family_size=None):
    result_set, used_builds = writer.result_set, {*plan.builds, *(distant for distant, _ in plan.reference_pairs)}
    for index, release in enumerate(releases):
        if release.label in used_builds:
            packages = {"jax": release.label, "numpy": f"2.{index // 2}"}
            writer.add_build(release.label, release, {"packages": packages})
    timeline = sorted(result_set.releases, key=result_set.releases.get)
    family_size = family_size or comparisons.compute_family_size(len(suite.series), len(plan.builds))
    scheduler = Scheduler(machine, writer, suite, thresholds or comparisons.Thresholds(), family_size, machine.rng)
    for group in group_series(list(suite.series.values()), suite):
        scheduler.sample_until_decided(group, plan, timeline)
    return History(suite, result_set, thresholds)


def simulate_run(true_values, thresholds=None, plan_options=None, **machine):
    """Simulate one run in memory. `true_values` has each case's values on the first releases."""
    builds = [release.label for release in RELEASES[: len(next(iter(true_values.values())))]]
    source = SimulatedMachine(
        {case: dict(zip(builds, values, strict=True)) for case, values in true_values.items()}, **machine
    )
    writer = RunWriter(ResultSet("box", {"name": "simulated"}), None)
    return measure_builds(
        source,
        Suite([describe_benchmark(values=list(true_values))]),
        writer,
        SamplingPlan(builds, **(plan_options or {})),
        thresholds,
    ), source


def create_noise_models():
    """Each kind of noise, as arguments for `simulate_run`."""
    quiet, busy, bursts = load_recorded_noise("quiet"), load_recorded_noise("busy"), load_recorded_bursts()
    slight = create_steady_noise(0.01)
    return {
        "steady": lambda rng: {"noise": create_steady_noise(0.03)},
        "wide": lambda rng: {"noise": create_steady_noise(0.1)},
        "two speeds, 1 in 5": lambda rng: {"noise": create_bimodal_noise(0.2, 1.4)},
        "two speeds, even": lambda rng: {"noise": create_bimodal_noise(0.5, 3)},
        "stalled processes": lambda rng: {"noise": sample_stall_noise},
        "real processes, quiet": lambda rng: {"noise": rng.choice(quiet)},
        "real processes, busy": lambda rng: {"noise": rng.choice(busy)},
        "drift": lambda rng: {"noise": slight, "host": create_drifting_host},
        "busy for moments": lambda rng: {
            "noise": slight,
            "host": create_busy_host(rng, create_busy_schedule(rng, 0.02, 0.3)),
        },
        "busy for seconds": lambda rng: {
            "noise": slight,
            "host": create_busy_host(rng, create_busy_schedule(rng, 0.1, 12)),
        },
        "always busy": lambda rng: {"noise": slight, "host": create_busy_host(rng, lambda now: True)},
        "stalled bursts": lambda rng: {"host": create_stalling_host(rng)},
        "real bursts": lambda rng: {"host": create_replayed_host(rng, rng.choice(list(bursts.values())))},
    }


def count_false_positives(kind, builds, runs, factor=1.1, seed=0):
    """Count the runs of unchanged code that have a finding."""
    rng, create_options, alarms = random.Random(seed), create_noise_models()[kind], 0
    for _ in range(runs):
        history, _ = simulate_run({"a": [1.0] * builds}, comparisons.Thresholds(factor), rng=rng, **create_options(rng))
        alarms += bool(history.analyse_history().findings)
    return alarms


@dataclass
class Recovery:
    estimates_covered: int = 0
    estimates: int = 0
    ratios_covered: int = 0
    ratios: int = 0
    spikes_found: int = 0
    spikes: int = 0
    steps_shown: int = 0
    false_findings: int = 0
    samples: int = 0
    runs: int = 0


def measure_recovery(kind, runs, seed=0):
    """42 builds with a 1.05x step, a 3x segment and three 1.2x spikes that last one release."""
    rng, create_options, total = random.Random(seed), create_noise_models()[kind], Recovery(runs=runs)
    for _ in range(runs):
        spikes = [rng.randrange(2, 8), rng.randrange(13, 19), rng.randrange(34, 40)]
        truth = [(1.05 if i >= 10 else 1) * (3 if 24 <= i < 31 else 1) * (1.2 if i in spikes else 1) for i in range(42)]
        history, machine = simulate_run({"a": truth}, rng=rng, **create_options(rng))
        (analysis,), builds = history.analyses, history.build_labels
        estimates = [analysis.get_result(build).estimate for build in builds]
        total.estimates_covered += sum(
            estimate.low <= true <= estimate.high for estimate, true in zip(estimates, truth, strict=True)
        )
        total.estimates += len(truth)
        for i in range(42):
            for j in range(i):
                comparison = analysis.compare_builds(builds[j], builds[i])
                total.ratios_covered += comparison.low <= truth[i] / truth[j] <= comparison.high
                total.ratios += 1
        findings = history.analyse_history().findings
        spans = [
            (builds.index(f.before.label), builds.index(f.after.label), f.comparison.signed_log_ratio) for f in findings
        ]
        total.spikes_found += sum((spike - 1, spike) in [span[:2] for span in spans] for spike in spikes)
        total.spikes += len(spikes)
        total.false_findings += sum(log_ratio * math.log(truth[b] / truth[a]) <= 0 for a, b, log_ratio in spans)
        before, after = ([estimates[i].value for i in part if i not in spikes] for part in (range(10), range(10, 24)))
        total.steps_shown += 1.02 < median(after) / median(before) < 1.08
        total.samples += len(machine.taken)
    return total
