"""Converts the arguments of `track` and `explain` to timelines of builds."""

from asv_jax.builds import index, libraries, spec_parser
from asv_jax.builds.base import EnvironmentOverrides
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.suites import extras

MAX_BUILDS_WITHOUT_BISECT = 200  # each build has to be installed and measured


def _fill_range(timeline: list[BuildSpec], catalogue: Catalogue) -> list[BuildSpec]:
    """Return `timeline` with every release between its first and last, for bisection."""
    return timeline if timeline[0].is_variant else catalogue.select_releases(f"{timeline[0].name}..{timeline[-1].name}")


def _parse_try_option(text: str, python: str) -> EnvironmentOverrides:
    if "=" not in text and extras.is_path(text.strip()):
        return EnvironmentOverrides(requirements=(extras.resolve_requirement(text.strip(), python),))
    extras.reject_local_name(text.strip())
    return libraries.parse_overrides(text)


def create_track_timeline(
    names: list[str], try_options: list[str], sweep: str | None, python: str, *, bisect: bool
) -> tuple[list[BuildSpec], str]:
    """Return the timeline, and the noun for its entries ("build" or "release")."""
    if try_options and (sweep or bisect):
        raise UserError("--try compares each variation with the plain build. Leave out --sweep and --bisect, or --try.")
    is_jax_fixed = bool(try_options or sweep)
    overrides = {text.strip(): _parse_try_option(text, python) for text in try_options}

    def select_builds(catalogue: Catalogue) -> list[BuildSpec]:
        timeline = spec_parser.parse_timeline(
            names or ["latest" if is_jax_fixed else "ALL"], catalogue, with_baseline=not is_jax_fixed
        )
        return _fill_range(timeline, catalogue) if bisect else timeline

    timeline = index.select_from_catalogue(select_builds, query_index=True)
    kind = "build" if timeline[0].is_variant else "release"
    if sweep:
        if len(timeline) > 1:
            raise UserError(f"--sweep holds JAX still, so name one release, such as {timeline[-1].name}.")
        timeline, kind = libraries.create_sweep_timeline(timeline[0], sweep), "release"
    if len(timeline) > MAX_BUILDS_WITHOUT_BISECT and not bisect:
        raise UserError(f"That is {len(timeline)} builds, and over {MAX_BUILDS_WITHOUT_BISECT} need --bisect.")
    return libraries.create_try_timeline(timeline, overrides) if try_options else timeline, kind


def create_explain_timeline(before: str, after: str | None) -> list[BuildSpec]:
    def select_builds(catalogue: Catalogue) -> list[BuildSpec]:
        names = [name for name in (before, after) if name]
        if spec_parser.are_release_names(names):
            return catalogue.select_releases("..".join(names))
        return spec_parser.parse_timeline(names, catalogue)

    return index.select_from_catalogue(select_builds, query_index=True)
