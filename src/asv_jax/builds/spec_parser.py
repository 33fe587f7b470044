"""Parses the names that users type into a timeline: releases, checkouts, commits, wheels and nightlies."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from packaging.version import Version

from asv_jax.builds import commits, git, wheels
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.commits import JaxlibChoice, JaxlibConstraints
from asv_jax.builds.overlay import SourceTree
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import assign_indices
from asv_jax.errors import UserError, log_message

JAXLIB_VARIABLE = "ASV_JAX_JAXLIB"
MAX_RANGE_COMMITS = 20_000
_NIGHTLY = re.compile(r"nightly|(?:nightly==|jax-|v)?(\d+(?:\.\d+)+\.dev\d+(?:\+[\w.]+)?)", re.IGNORECASE)


def _path_exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 - any text, of any length


def _split_location_and_ref(name: str) -> tuple[str, str]:
    """Split a name such as `../jax@main`. An @ in a directory name, or before a URL's host, is not a separator."""
    if git.is_url(name):
        host = re.match(r"[^/]*//[^/]*|[^:]*:", name)
        separator_index = name.find("@", host.end() if host else 0)
    else:
        ends = [len(name), *(match.start() for match in reversed(list(re.finditer("@", name))))]
        separator_index = next((end for end in ends if _path_exists(name[:end])), name.find("@"))
    return (name, "") if separator_index < 0 else (name[:separator_index], name[separator_index + 1 :])


def _is_release(name: str) -> bool:
    """Return whether `name` is a release, a range, or a typo in either, which the catalogue then reports."""
    location, ref = _split_location_and_ref(name)
    is_path = bool(ref) or "/" in location or location in (".", "~") or commits.is_checkout(Path(location[:200]))
    return not (is_path or git.is_url(name) or wheels.is_wheel(name) or _NIGHTLY.fullmatch(name))


def are_release_names(names: Iterable[str]) -> bool:
    return all(_is_release(name.strip()) for name in names)


def split_names(spec: str) -> list[str]:
    """Split the one argument in which asv takes several names. A path with spaces must be alone or quoted."""
    spec = spec.strip()
    location, ref = _split_location_and_ref(spec)
    if are_release_names(spec.split()) or (_path_exists(location) and len(ref.split()) <= 1):
        return [spec]
    try:
        return [name.rstrip(",") for name in shlex.split(spec)]
    except ValueError:
        raise UserError(f"{spec!r} has a quote that is not closed. Put a path with spaces in quotes.") from None


@dataclass(frozen=True)
class _Source:
    """A source tree for which no jaxlib has been selected yet."""

    tree: SourceTree
    constraints: JaxlibConstraints | None
    name: str


def _resolve_sources(name: str) -> list[_Source]:
    location, ref = _split_location_and_ref(name)
    directory = Path(location).expanduser()
    if not git.is_url(location) and not directory.is_dir():
        raise UserError(
            f"There is no directory {location}. Name a release such as v0.5.0, a checkout of JAX, or a wheel."
        )
    if not git.is_url(location) and not ref:
        if not commits.is_checkout(directory):
            raise UserError(
                f"{location} is not a checkout of JAX: it has no {commits.VERSION_FILE}. Name its root directory."
            )
        checkout_repository = git.open_repository(location) if (directory / ".git").exists() else None
        tree = commits.snapshot_working_tree(directory, checkout_repository)
        return [_Source(tree, commits.read_checkout_constraints(directory), location)]
    repository = git.open_repository(location)
    ends = [repository.get_commit(end or "HEAD") for end in re.split(r"\.{2,3}", ref, maxsplit=1)]
    selected = ends
    if len(ends) == 2:
        start = repository.find_merge_base(ends[0], ends[1].id)
        selected = [start, *repository.list_first_parents(start, ends[1])]
        if len(selected) == 1:
            raise UserError(f"The range {ref} is empty or reversed. Put the older commit first.")
        if len(selected) > MAX_RANGE_COMMITS:
            raise UserError(f"The range {ref} has over {MAX_RANGE_COMMITS} commits. Find the release first.")
    constraints = commits.read_jaxlib_constraints(repository, selected)
    return [
        _Source(commits.get_tree(repository, commit), commit_constraints, f"{commit.short_id} of {repository.name}")
        for commit, commit_constraints in zip(selected, constraints, strict=True)
    ]


class _SpecParser:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        jaxlib_text = os.environ.get(JAXLIB_VARIABLE, "").strip()
        self.user_jaxlib = wheels.parse_jaxlib_choice(jaxlib_text, catalogue) if jaxlib_text else None

    def _select_jaxlib(self, source: _Source) -> JaxlibChoice:
        if not self.user_jaxlib or not source.constraints:
            return JaxlibChoice.from_constraints(source.constraints, self.catalogue, source.name)
        if not self.user_jaxlib.wheels and not source.constraints.allows_version(self.user_jaxlib.release.sort_key):
            raise UserError(
                f"{source.name} runs on jaxlib {source.constraints.min_version} to {source.constraints.max_version}, "
                f"not {self.user_jaxlib.release.version}. Name one of those, or none."
            )
        return self.user_jaxlib

    def parse_name(self, name: str) -> list[BuildSpec]:
        if _is_release(name):
            return self.catalogue.select_releases(name)
        if wheels.is_wheel(name):
            return [wheels.Wheel(name).create_spec(self.catalogue, self.user_jaxlib)]
        if match := _NIGHTLY.fullmatch(name):
            version = Version(match[1]) if match[1] else None
            return [wheels.create_nightly_spec(version, self.catalogue, self.user_jaxlib)]
        sources = _resolve_sources(name)
        # Inside a range, a commit whose jaxlib is not released is skipped.
        inner = [
            source
            for source in sources[1:-1]
            if self.user_jaxlib or (source.constraints and source.constraints.find_release(self.catalogue))
        ]
        selected = [sources[0], *inner, sources[-1]] if len(sources) > 1 else sources
        return [self._select_jaxlib(source).create_spec(source.tree) for source in selected]

    def find_baseline(self, spec: BuildSpec, has_ref: bool) -> BuildSpec:
        """Return the build to compare `spec` with. For a checkout that is its merge base, on the same jaxlib."""
        tree = spec.overlay.tree
        if not tree or not tree.repository or not tree.commit:
            return spec.release
        start = tree.repository.find_fork_point(tree.commit)
        if start != tree.commit or tree.is_edited:
            log_message(f"Comparing {tree.label} with its merge base, {start.short_id}.")
        elif has_ref:
            start = tree.repository.get_commit(f"{tree.commit.id}^")
            log_message(
                f"{tree.label} is on the main branch, so it is compared with the commit before it, {start.short_id}."
            )
        else:
            raise UserError(
                f"{tree.repository.name} has no change to jax/ beyond the main branch. "
                f"Name a build to compare it with, as in: latest {tree.repository.name}"
            )
        return JaxlibChoice(spec.release, spec.overlay.wheels).create_spec(commits.get_tree(tree.repository, start))

    def create_timeline(self, specs: list[BuildSpec]) -> list[BuildSpec]:
        """Return the distinct `specs` in order, with a gap in the indices wherever releases were omitted."""
        distinct = list({spec.label: spec for spec in specs}.values())
        indices = accumulate((2 if self._skips_a_release(a, b) else 1 for a, b in pairwise(distinct)), initial=0)
        return assign_indices(distinct, indices)

    def _skips_a_release(self, a: BuildSpec, b: BuildSpec) -> bool:
        are_releases = not a.is_variant and not b.is_variant
        return are_releases and any(a < release < b for release in self.catalogue.releases)


def parse_timeline(names: list[str], catalogue: Catalogue, *, with_baseline: bool = True) -> list[BuildSpec]:
    """Return releases oldest first. If `names` includes any other build, their order is kept instead."""
    names = [name.strip() for name in names]
    if are_release_names(names):
        return catalogue.select_releases(" ".join(names))
    parser = _SpecParser(catalogue)
    specs = [spec for name in names for spec in parser.parse_name(name)]
    if len(specs) == 1 and with_baseline:
        specs.insert(0, parser.find_baseline(specs[0], has_ref=bool(_split_location_and_ref(names[0])[1])))
    return parser.create_timeline(specs)


def parse_build(name: str, catalogue: Catalogue) -> BuildSpec:
    if are_release_names([name]):
        return catalogue.find_release(name)
    return parse_timeline([name], catalogue, with_baseline=False)[-1]


def parse_pair(before: str | None, after: str, catalogue: Catalogue) -> tuple[BuildSpec, BuildSpec]:
    """Without `before`, a release is compared with its predecessor, and any other build with its baseline."""
    names = [name for name in (before, after) if name]
    if are_release_names(names):
        new = catalogue.find_release(after)
        return catalogue.find_release(before) if before else catalogue.get_predecessor(new), new
    timeline = parse_timeline(names, catalogue)
    return timeline[0], timeline[-1]
