"""The report of `explain` for each result of a commit search."""

from types import SimpleNamespace

import pytest
from repositories import create_commit, create_repository

from asv_jax.analysis.comparisons import Comparison
from asv_jax.builds.git import Commit, open_repository
from asv_jax.commands.explain import commits
from asv_jax.commands.explain.change_location import ChangeInterval, ChangeLocation
from asv_jax.reporting.render import render_template
from asv_jax.suites import metrics

COMMITS = [Commit(str(number) * 40, f"Change {number}") for number in range(1, 6)]
SLOWER = Comparison("worse", 2.0, 1.9, 2.1, 0.7, 0.05, 8)


def render_search(share, *index_pairs, is_gradual=False, starts_earlier=False, untried_count=2):
    """Return the first bad commit and the report. In `index_pairs`, 0 is the earlier release."""
    labels = ["0.5.0", *(entry.short_id for entry in COMMITS)]
    intervals = tuple(
        ChangeInterval(labels[before], labels[after], SLOWER, (1.0, 2.0), is_gradual) for before, after in index_pairs
    )
    candidates = [
        commits._find_candidate_commits(interval, SimpleNamespace(label="0.5.0"), COMMITS, starts_earlier)
        for interval in intervals
    ]
    location = ChangeLocation(share, intervals, ChangeInterval(labels[0], labels[-1], SLOWER, (1.0, 2.0)))
    search = commits.CommitSearch(
        location, candidates, 5, untried_count, ("0.5.0", "0.5.1"), ("a" * 40, "b" * 40), COMMITS[:1]
    )
    text = render_template("commits.md", search=search, series=SimpleNamespace(unit="seconds", metric=metrics.RUN))
    return search.first_bad_commit, text


def test_first_bad_commit_requires_one_commit_with_full_share():
    assert render_search("all", (2, 3))[0] == COMMITS[2]
    assert "jaxlib**" not in render_search("all", (2, 3))[1]
    first_bad_commit, text = render_search("some", (2, 3))
    assert (first_bad_commit, "Part of the change" in text, "The rest points to **jaxlib**" in text) == (
        None,
        True,
        True,
    )
    first_bad_commit, text = render_search("all", (0, 1), (3, 4))
    assert (first_bad_commit, "Several commits share it" in text, text.count("One is")) == (None, True, 2)
    assert "branched off" in render_search("all", (0, 1), starts_earlier=True)[1]


@pytest.mark.parametrize(
    ("is_gradual", "expected"), [(False, "do not run leave a range"), (True, "none makes it alone")]
)
def test_commit_range_states_its_reason(is_gradual, expected):
    first_bad_commit, text = render_search("all", (1, 4), is_gradual=is_gradual)
    assert (first_bad_commit, expected in text) == (None, True)
    assert [entry.subject in text for entry in COMMITS] == [False, True, True, True, False]


def test_change_absent_from_python_commits_links_xla_range():
    text = render_search("none")[1]
    assert "not on JAX's Python side" in text
    assert f"openxla/xla/compare/{'a' * 40}...{'b' * 40}" in text
    assert "were not exercised, which leaves out 2 commits" in text


@pytest.mark.parametrize("share", ["none", "some"])
def test_untried_commits_are_not_ruled_out(share):
    text = render_search(share, untried_count=4)[1]
    assert not any(phrase in text for phrase in ("not on JAX's Python side", "points to **jaxlib**"))
    assert "The other suspect leads to **jaxlib**" in text


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("third_party/xla/workspace.bzl", 'XLA_COMMIT = "{}"'),
        ("third_party/xla/revision.bzl", 'XLA_COMMIT = "{}"'),
        ("MODULE.bazel", f'strip_prefix = "other-{"0" * 40}",\nstrip_prefix = "xla-{{}}",'),
    ],
)
def test_read_xla_commit_supports_each_pin_path(tmp_path, path, line):
    create_repository(tmp_path, {"third_party/xla/workspace.bzl": "# update XLA_COMMIT"})
    create_commit(tmp_path, "Update XLA", {path: line.format("c" * 40)})
    clone = open_repository(str(tmp_path))
    assert commits._read_xla_commit(clone, clone.get_commit("HEAD")) == "c" * 40
