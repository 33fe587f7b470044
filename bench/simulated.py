"""False positives, confidence interval coverage and detection of small spikes, on simulated data."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from bench import simulation
from bench.harness import print_result

PAIR_COUNT, FINE_PAIR_COUNT, HISTORY_COUNT, TIMELINE_COUNT = 200, 40, 10, 20
TYPICAL_NOISE_KINDS = (
    "steady",
    "busy for moments",
    "busy for seconds",
)  # the noise that the targets for a timeline are set for


def measure_error_rates(_: Path) -> list[bool]:
    targets_met = []
    with threadpool_limits(1):
        for kind in simulation.create_noise_models():
            runs = ((2, PAIR_COUNT, 1.1), (2, FINE_PAIR_COUNT, 1.03), (42, HISTORY_COUNT, 1.1))
            alarms = [simulation.count_false_positives(kind, *run) for run in runs]
            figure = ", ".join(f"{count} of {run[1]}" for count, run in zip(alarms, runs, strict=True))
            is_bounded = sum(alarms) <= 0.05 * sum(run[1] for run in runs)
            targets_met.append(
                print_result(f"False alarms, {kind}: pairs, at 1.03, histories", figure, "5%", is_bounded)
            )
        for kind in simulation.create_noise_models():
            recovery = simulation.measure_recovery(kind, TIMELINE_COUNT)
            shares = (
                recovery.estimates_covered / recovery.estimates,
                recovery.ratios_covered / recovery.ratios,
                recovery.spikes_found / recovery.spikes,
            )
            shares += (recovery.steps_shown / recovery.runs,)
            target = "90%" if kind in TYPICAL_NOISE_KINDS else ""
            figure = ", ".join(f"{share:.0%}" for share in shares)
            targets_met.append(
                print_result(
                    f"Timeline, {kind}: estimates, ratios, spikes, step",
                    figure,
                    target,
                    not target or min(shares) >= 0.9,
                )
            )
    return targets_met
