"""`python -m asv_jax.builds.updating` adds what is new on the index to the committed catalogue."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from asv_jax.builds import catalogue, cuda, index, recorded_versions
from asv_jax.builds.base import UnresolvedRequirementsError
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.resolving import EnvironmentRecipe
from asv_jax.builds.spec import BuildSpec

PLATFORM = "x86_64-manylinux_2_28"


def get_target_options(python: str, platform: str = PLATFORM) -> list[str]:
    """Return uv's options for a Python that need not be installed. Without `--python`, uv would download one."""
    return [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={platform}"]


def _resolve_entry(release: BuildSpec, cuda_major: int | None) -> dict[str, str]:
    """Resolve `release` for each Python. Recorded versions are kept, since results were measured with them."""
    by_python = {}
    for python in release.pythons:
        with suppress(UnresolvedRequirementsError):
            recipe = EnvironmentRecipe(release, python, cuda_major)
            recorded = recorded_versions.read_recorded_versions(release, python, cuda_major)
            by_python[python] = recorded or recipe.resolve_at_release_date(get_target_options(python))
    return recorded_versions.create_entry(by_python)


def main() -> None:
    releases = index.fetch_releases(Catalogue(catalogue.read_releases(catalogue.COMMITTED_CATALOGUE_PATH)))
    catalogue.write_releases(catalogue.COMMITTED_CATALOGUE_PATH, releases)
    cuda_majors = (None, *cuda.MIN_DRIVER_BY_CUDA_MAJOR)
    builds = [(release, cuda_major) for release in Catalogue(releases).releases for cuda_major in cuda_majors]
    with ThreadPoolExecutor(4) as pool:
        entries = pool.map(lambda build: _resolve_entry(*build), builds)
        keys = [recorded_versions.format_entry_key(*build) for build in builds]
        recorded_versions.write_entries({key: entry for key, entry in zip(keys, entries, strict=True) if entry})


if __name__ == "__main__":
    main()
