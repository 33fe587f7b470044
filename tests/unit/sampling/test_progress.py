"""The progress line, on a fake clock."""

import sys

import pytest

from asv_jax.sampling.progress import Progress


class FakeClock:
    seconds = 0.0

    def __call__(self):
        return self.seconds


def create_progress(item_count, durations, was_idle=False):
    """Return a Progress that has completed one item for each of `durations`, and its clock."""
    clock = FakeClock()
    progress = Progress("Measuring", [1.0] * item_count, clock)
    for duration in durations:
        clock.seconds += duration
        progress.advance(was_idle=was_idle)
    return progress, clock


@pytest.mark.parametrize(
    ("item_count", "durations", "current_seconds", "expected"),
    [
        pytest.param(3, [], 200, "[0/3, 03:20 elapsed]", id="nothing completed"),
        pytest.param(10, [10] * 3, 4, "[3/10, 00:34 elapsed, about 66 s left]", id="on schedule"),
        pytest.param(5, [2] * 3, 120, "[3/5, 02:06 elapsed]", id="current item overdue"),
        pytest.param(100, [10] * 3, 15, "[3/100, 00:45 elapsed, about 16 min left]", id="negligible overrun"),
    ],
)
def test_remaining_time_is_shown_only_if_completed_items_support_it(
    capsys, item_count, durations, current_seconds, expected
):
    progress, clock = create_progress(item_count, durations)
    clock.seconds += current_seconds
    progress.show("f({x})")
    assert capsys.readouterr().err == f"{expected} Measuring f({{x}})\n"


def test_idle_items_give_no_estimate():
    progress, _ = create_progress(10, [1] * 5, was_idle=True)
    assert progress.estimate_remaining_seconds() is None


def test_slow_first_item_has_limited_effect_on_the_estimate():
    progress, _ = create_progress(100, [900, 30, 30])
    assert 97 * 30 < progress.estimate_remaining_seconds() < 2 * 97 * 30


def test_plain_lines_are_rate_limited(capsys):
    progress, clock = create_progress(1, [])
    for second in range(25):
        clock.seconds = second
        progress.show("case")
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_terminal_line_overwrites_itself_within_the_width(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    progress, _ = create_progress(2, [1])
    progress.show("x" * 100)
    line = capsys.readouterr().err.removeprefix("\r\x1b[K")
    assert line.startswith("|█████     | [1/2, 00:01 elapsed] Measuring x")
    assert len(line) == 59
