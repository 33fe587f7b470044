import os
import random

import pytest

from asv_jax.worker.clock import PAUSE_RECORD, ActiveClock
from asv_jax.worker.messages import MessageStream
from asv_jax.worker.source import may_wait


@pytest.mark.parametrize("seed", range(5))
def test_active_time_excludes_every_earlier_pause(tmp_path, seed):
    rng, clock = random.Random(seed), ActiveClock()
    edges = sorted(rng.uniform(0, 100) for _ in range(40))
    pauses = list(zip(edges[::2], edges[1::2], strict=True))
    with (tmp_path / "pauses").open("w+b", buffering=0) as pause_log:
        clock.log_descriptor = pause_log.fileno()
        for count, pause in enumerate(pauses, 1):
            pause_log.write(PAUSE_RECORD.pack(*pause))
            timestamp = rng.uniform(0, pause[1])
            paused_seconds = sum(min(end, timestamp) - min(start, timestamp) for start, end in pauses[:count])
            assert clock.to_active_time(timestamp) == pytest.approx(timestamp - paused_seconds)


def test_message_stream_joins_and_splits_lines():
    read_descriptor, write_descriptor = os.pipe()
    stream = MessageStream(read_descriptor, write_descriptor)
    os.write(write_descriptor, b'{"a": ')
    assert stream.read_lines() == []
    os.write(write_descriptor, b"1}\n")
    stream.send({"b": "\n"})
    assert stream.read_lines() == [b'{"a": 1}', b'{"b": "\\n"}']
    os.close(write_descriptor)
    with pytest.raises(EOFError):
        stream.read_lines()
    os.close(read_descriptor)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, time", True),
        ("def f():\n    from time import sleep as nap", True),
        ("from concurrent.futures import ThreadPoolExecutor", True),
        ("%time f()", True),
        ("%timeit f()", False),
        ("import jax\ntime = 3", False),
        ("import runtime", False),
    ],
)
def test_code_that_can_read_a_clock_may_wait(code, expected):
    assert may_wait(code) == expected
