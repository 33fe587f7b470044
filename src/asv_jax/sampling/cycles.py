"""Times one repeatable call in several live processes, in cycles of one burst each."""

import itertools
from collections.abc import Callable

from asv_jax.sampling import policy
from asv_jax.stats.cycles import fit_cycles


def time_in_cycles[Process](
    processes: list[Process],
    run_cycle: Callable[[list[Process], int, float], dict[Process, float]],
    read_clock: Callable[[], float],
    precision: float,
) -> dict[Process, float]:
    """Return each process's seconds per call.

    `run_cycle` takes the processes, the cycle's number and a burst's duration, and returns each burst's seconds per
    call. A process that it leaves out has failed, and gets no value.
    """
    durations: dict[Process, list[float]] = {process: [] for process in processes}
    for cycle in itertools.count():
        bursts = run_cycle(list(durations), cycle, policy.get_burst_seconds(list(durations.values())))
        if not bursts:
            return {}
        durations = {process: [*durations[process], seconds] for process, seconds in bursts.items()}
        if cycle == 0:  # its warm-up does not count
            start_time = read_clock() - sum(bursts.values())
        seconds_per_process = (read_clock() - start_time) / len(durations)
        if not policy.needs_more_cycles(list(durations.values()), seconds_per_process, precision):
            break
    return dict(zip(durations, fit_cycles(list(durations.values())).durations, strict=True))
