"""Decides which processes of a round may be alive together, and takes their samples.

asv runs one process at a time, so a benchmark may rely on having a file, a port or all the memory to itself.
"""

from functools import partial
from itertools import batched
from math import inf

from asv_jax.errors import log_message
from asv_jax.sampling.round_runner import MemoryBudgetError
from asv_jax.sampling.sampler import ProcessRequest, Sampler
from asv_jax.storage.run_file import Sample
from asv_jax.suites.series import Series


def _is_failure(sample: Sample) -> bool:
    return bool(sample.error) or not sample.results


class LiveGroups:
    def __init__(self, sampler: Sampler, check: bool = False) -> None:
        """`check` is as in `Sampler.take_samples`."""
        self._sampler, self._take_together = sampler, partial(sampler.take_samples, check=check)
        self._max_sizes: dict[str, int] = {}  # by process key, where memory or a conflict has limited it
        self._probed: set[str] = set()  # process keys that were checked for a conflict

    def get_max_size(self, series: list[Series]) -> float:
        return min(
            min(self._sampler.get_max_live_count(one), self._max_sizes.get(one.process_key, inf)) for one in series
        )

    def _limit_size(self, requests: list[ProcessRequest], size: int) -> None:
        self._max_sizes |= {request.process_key: size for request in requests}

    def take_samples(self, requests: list[ProcessRequest], cached: bool, precision: float) -> list[Sample]:
        """A build that has failed runs alone, so that no failure is confirmed beside another process."""
        samples = {r: self._take_together([r], cached)[0] for r in filter(self._sampler.has_failed, requests)}
        shared = sorted((r for r in requests if r not in samples), key=lambda request: request.process_key)
        size = min(self.get_max_size([request.series[0] for request in requests]), len(requests))
        for group in map(list, batched(shared, int(size))):
            samples |= zip(group, self._take_group(group, cached, precision), strict=True)
        return [samples[request] for request in requests]

    def _take_group(self, group: list[ProcessRequest], cached: bool, precision: float) -> list[Sample]:
        try:
            samples = self._take_together(group, cached, precision)
            if len(group) == 1 or not self._has_conflict(group, samples):
                return samples
            self._limit_size(group, 1)
            error = next(filter(None, (sample.error for sample in samples)), "killed")
            case = group[0].series[0].case
            log_message(f"{case} runs one process at a time, which is noisier. Beside another, it fails: {error}")
        except MemoryBudgetError:
            self._limit_size(group, len(group) // 2)
        return self.take_samples(group, cached, precision)

    def _has_conflict(self, group: list[ProcessRequest], samples: list[Sample]) -> bool:
        """Return whether a process failed because another one was alive."""
        failed = [request for request, sample in zip(group, samples, strict=True) if _is_failure(sample)]
        if not failed or failed[0].process_key in self._probed:
            return False
        self._probed.add(failed[0].process_key)
        working = [r for r in group if r not in failed and r.process_key == failed[0].process_key]
        # Two processes of a working build tell a conflict from a failure, even one that hangs or is intermittent.
        if working:
            return any(map(_is_failure, self._take_together([working[0]] * 2)))
        return not _is_failure(self._take_together(failed[:1])[0])
