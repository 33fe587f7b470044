"""Bisects the commits between two builds, and lists the jaxlib and XLA history that they span."""

import re
from dataclasses import dataclass, field

from packaging.version import Version

from asv_jax.builds.commits import JaxlibChoice, get_tree, read_jaxlib_constraints
from asv_jax.builds.git import Commit, Repository
from asv_jax.builds.timeline import assign_indices
from asv_jax.commands.explain.change_location import ChangeInterval, ChangeLocation, Locator
from asv_jax.commands.explain.context import ExplainContext, Side
from asv_jax.errors import UserError, log_message
from asv_jax.system.redaction import redact_text

XLA_PIN_PATHS = ("third_party/xla/revision.bzl", "third_party/xla/workspace.bzl", "MODULE.bazel")
_XLA_COMMIT_PATTERN = re.compile(r"""(?:XLA_COMMIT = ["']|openxla/xla/archive/|["']xla-)([0-9a-f]{40})""")


@dataclass(frozen=True)
class CandidateCommits:
    """The commits inside one change interval, usually just one."""

    interval: ChangeInterval
    commits: list[Commit]
    has_edits: bool  # uncommitted changes are a candidate too
    is_before_range: bool  # the earlier release has a fix on its own branch, which the main one lacked


@dataclass(frozen=True)
class CommitSearch:
    location: ChangeLocation | None = None
    candidates: list[CandidateCommits] = field(default_factory=list)
    commit_count: int = 0  # of commits between the two builds
    untried_count: int = 0  # of those, how many need a newer jaxlib
    jaxlib_versions: tuple[str, str] = ("", "")
    xla_range: tuple[str, str] | None = None
    jaxlib_commits: list[Commit] = field(default_factory=list)
    is_gain: bool = False  # the later build is the good one
    error_message: str = ""  # why there was no search

    @property
    def is_mostly_untried(self) -> bool:
        """Whether too few commits ran to rule out JAX's Python side, as between distant releases."""
        return self.untried_count > self.commit_count / 2

    @property
    def first_bad_commit(self) -> Commit | None:
        """The one commit that makes all of the change, if there is one."""
        if not self.location or self.location.share != "all" or len(self.candidates) != 1:
            return None
        (candidate,) = self.candidates
        if len(candidate.commits) != 1 or candidate.has_edits or candidate.is_before_range:
            return None
        return candidate.commits[0]


def _select_repository(context: ExplainContext, sides: list[Side]) -> Repository | None:
    """Return the repository of `--repo`, or else that of a checkout that is being explained."""
    trees = (side.build.spec.overlay.tree for side in sides)
    return context.repository or next((tree.repository for tree in trees if tree and tree.repository), None)


def _get_commit(repository: Repository, side: Side) -> Commit:
    overlay = side.build.spec.overlay
    if overlay.tree and overlay.tree.commit:
        return repository.get_commit(overlay.tree.commit.id)
    if not overlay:
        return repository.get_commit(f"jax-{side.build.spec.release.name}")
    if match := re.search(r"\+g?([0-9a-f]{7,40})\b", side.label):  # a wheel's version ends in its commit
        return repository.get_commit(match[1])
    raise UserError(f"{side.label} does not say which commit it was made from. Name that commit, as in ../jax@COMMIT.")


def _read_xla_commit(repository: Repository, commit: Commit) -> str:
    pins = (_XLA_COMMIT_PATTERN.search(repository.read_file([commit], path)[0]) for path in XLA_PIN_PATHS)
    return next((pin[1] for pin in pins if pin), "")


def _find_xla_range(
    repository: Repository, jaxlib_versions: tuple[str, str], endpoints: tuple[Commit, Commit]
) -> tuple[str, str] | None:
    """Read each XLA pin at its jaxlib's tag, since a checkout may be far ahead of that tag."""
    built_from = (
        repository.find_commit(f"jax-v{jaxlib}") or end for jaxlib, end in zip(jaxlib_versions, endpoints, strict=True)
    )
    old, new = (_read_xla_commit(repository, commit) for commit in built_from)
    return (old, new) if old and new else None


def _find_candidate_commits(
    interval: ChangeInterval, old: Side, commits: list[Commit], starts_earlier: bool
) -> CandidateCommits:
    commit_indices = {commit.short_id: index for index, commit in enumerate(commits)}
    first = 0 if interval.before == old.label else commit_indices[interval.before] + 1
    last = commit_indices.get(interval.after, len(commits))
    is_before_range = starts_earlier and last == 0
    return CandidateCommits(interval, commits[first : last + 1], interval.after not in commit_indices, is_before_range)


def _search_repository(
    context: ExplainContext, repository: Repository, old: Side, new: Side, locate: Locator, invert: bool
) -> CommitSearch:
    endpoints = _get_commit(repository, old), _get_commit(repository, new)
    start = repository.find_merge_base(endpoints[0], endpoints[1].id)
    range_commits = repository.list_first_parents(start, endpoints[1])
    commits = range_commits if start == endpoints[0] else [start, *range_commits]
    jaxlib_versions = context.get_packages(old)["jaxlib"], context.get_packages(new)["jaxlib"]
    version = Version(Version(jaxlib_versions[0].partition("+")[0]).base_version)
    constraints_by_commit = dict(zip(commits, read_jaxlib_constraints(repository, commits), strict=True))
    trees = [
        get_tree(repository, commit)
        for commit, constraints in constraints_by_commit.items()
        if not constraints or constraints.allows_version(version)
    ]
    working_tree = new.build.spec.overlay.tree
    is_tip_usable = not commits or commits[-1].short_id in (tree.label for tree in trees)
    if working_tree and working_tree.is_edited and is_tip_usable:
        trees.append(working_tree)
    release, overlay = old.build.spec.release, old.build.spec.overlay
    jaxlib = JaxlibChoice(release, tuple(wheel for wheel in overlay.wheels if wheel.startswith("jaxlib")))
    first = release.create_variant(old.label, overlay=overlay)
    log_message(f"Searching the commits from {old.label} to {new.label}, on jaxlib {jaxlib_versions[0]}")
    location = locate(context.create_plan(old, assign_indices([first, *map(jaxlib.create_spec, trees)])), invert=invert)
    return CommitSearch(
        location,
        [_find_candidate_commits(interval, old, commits, start != endpoints[0]) for interval in location.intervals],
        len(range_commits),
        sum(1 for constraints in constraints_by_commit.values() if constraints and constraints.min_version > version),
        jaxlib_versions,
        _find_xla_range(repository, jaxlib_versions, endpoints),
        repository.list_commits(f"{start.id}..{endpoints[1].id}", "--no-merges", "--", "jaxlib"),
        invert,
    )


def search_commits(context: ExplainContext, sides: list[Side], locate: Locator) -> CommitSearch | None:
    """Return None without a repository. `sides` is [good, bad]."""
    repository = _select_repository(context, sides)
    if not repository:
        return None
    labels = [release.label for release in context.plan.releases]
    old, new = sorted(sides, key=lambda side: labels.index(side.label))
    try:
        return _search_repository(context, repository, old, new, locate, invert=old is sides[1])
    except UserError as error:  # the rest of the report is still worth having
        return CommitSearch(error_message=redact_text(str(error)))
