"""Finds the dependencies that must be newer than the release.

A library that the user requested may require that, as may a Python or an architecture that had no wheel yet.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from packaging.requirements import Requirement

from asv_jax.builds import index, tools
from asv_jax.builds.base import UnresolvedRequirementsError

# jaxlib can reach the index a day after jax.
UPLOAD_GRACE_PERIOD = timedelta(days=2)
NO_CUTOFF = datetime(2999, 1, 1, tzinfo=UTC)
TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


@dataclass(frozen=True)
class DateCutoff:
    """The latest upload time that the resolver accepts."""

    default: datetime
    exceptions: dict[str, datetime] = field(default_factory=dict)  # by package

    @property
    def options(self) -> list[str]:
        # uv excludes a file that has no upload time, however late the cutoff.
        limits = {
            name: "false" if date == NO_CUTOFF else f"{date:{TIMESTAMP_FORMAT}}"
            for name, date in self.exceptions.items()
        }
        exceptions = [f"--exclude-newer-package={name}={limit}" for name, limit in limits.items()]
        return [] if self.default == NO_CUTOFF else [f"--exclude-newer={self.default:{TIMESTAMP_FORMAT}}", *exceptions]


def _compute_library_cutoff(libraries: list[Requirement]) -> datetime:
    """Return the date by which all of `libraries` had been published. A checkout has no cutoff."""
    dates = []
    for requirement in libraries:
        uploads = {} if requirement.url else index.fetch_uploads(requirement.name)
        allowed = [date for version, date in uploads.items() if date and version in requirement.specifier]
        dates.append(min(allowed) + UPLOAD_GRACE_PERIOD if allowed else NO_CUTOFF)
    return max(dates, default=NO_CUTOFF)


def relax_cutoff(
    cutoff: DateCutoff, requirements: list[str], libraries: list[Requirement], options: list[str], action: str
) -> DateCutoff:
    """Relax `cutoff`, under which `requirements` have no solution, for as few packages as possible.

    They get the date of `libraries` if that resolves, since a package's latest version may not run on an old JAX.
    """

    def resolve_packages(candidate: DateCutoff) -> list[str]:
        return list(tools.resolve_requirements(requirements, [*options, *candidate.options], action))

    relaxed_date = NO_CUTOFF
    packages = resolve_packages(replace(cutoff, default=relaxed_date))  # if this fails, no date resolves the conflict
    if cutoff.default < (library_date := _compute_library_cutoff(libraries)) < relaxed_date:
        with suppress(UnresolvedRequirementsError):
            packages, relaxed_date = resolve_packages(replace(cutoff, default=library_date)), library_date
    exemptions = dict.fromkeys(packages, relaxed_date) | cutoff.exceptions
    for name in (name for name in packages if name not in cutoff.exceptions):
        reduced = {other: date for other, date in exemptions.items() if other != name}
        with suppress(UnresolvedRequirementsError):  # this package needs its exemption
            resolve_packages(replace(cutoff, exceptions=reduced))
            exemptions = reduced
    return replace(cutoff, exceptions=exemptions)
