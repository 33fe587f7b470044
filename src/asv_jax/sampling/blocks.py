"""Packs round requests into blocks. The processes of a block are alive together, and share one round number."""

from dataclasses import dataclass, field

from asv_jax.sampling.policy import RoundRequest
from asv_jax.suites.series import Series

ProcessId = tuple[str, str]  # a process key and a build


@dataclass
class Block:
    requests: list[RoundRequest] = field(default_factory=list)
    processes: set[ProcessId] = field(default_factory=set)

    @property
    def precision(self) -> float:
        return min(request.precision for request in self.requests)

    @property
    def round_count(self) -> int:
        """The number of rounds that all its requests need for certain."""
        return min(request.count for request in self.requests)

    def select_series(self, group: list[Series], process_key: str) -> list[Series]:
        """Return what the processes of `process_key` measure. It is the same for all, so they meet in each section."""
        requested = {one for request in self.requests for one in request.series}
        # A process that runs several cases measures all of them anyway.
        return [
            one for one in group if one.process_key == process_key and (one in requested or one.process_key != one.case)
        ]


def pack_requests(requests: list[RoundRequest], max_size: int) -> list[Block]:
    """Put each request, in order, into the block to which it adds the fewest processes.

    A chain of neighbouring pairs becomes blocks that overlap by one build.
    """
    blocks: list[Block] = []
    for request in requests:
        processes = {(one.process_key, build) for one in request.series for build in request.builds}
        candidates = [block for block in reversed(blocks) if len(block.processes | processes) <= max_size]
        if not candidates:
            blocks.append(Block())
        block = min(candidates, key=lambda block: len(processes - block.processes), default=blocks[-1])
        block.requests.append(request)
        block.processes |= processes
    return blocks
