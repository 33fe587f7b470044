"""Fetches new releases and yanks from the user's package index."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from asv_jax.builds import catalogue
from asv_jax.builds.base import BuildUnavailableError
from asv_jax.builds.catalogue import Catalogue, UnknownReleaseError
from asv_jax.builds.index_settings import PackageIndex, find_default_index, list_extra_indexes
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.system.redaction import redact_urls_and_credentials

REQUEST_TIMEOUT_SECONDS = 10


class IndexUnavailableError(BuildUnavailableError):
    """A package index is unreachable or rejects the request."""


def _fetch_index_files(index: PackageIndex, project: str) -> list[Any]:
    import pypi_simple  # slow to import, and not installed on offline nodes
    import requests

    try:
        with pypi_simple.PyPISimple(index.url, auth=index.credentials) as client:
            client.s.verify = os.environ.get("SSL_CERT_FILE") or True  # as uv does
            return list(client.get_project_page(project, timeout=REQUEST_TIMEOUT_SECONDS).packages)
    except pypi_simple.NoSuchProjectError:
        return []
    except (requests.RequestException, ValueError) as error:
        problem = f"Cannot read the releases of {project} from {redact_urls_and_credentials(index.url)}"
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise IndexUnavailableError(
                f"{problem}, which requires other credentials (HTTP {status}). Put them in .netrc, or set "
                "UV_DEFAULT_INDEX=NAME=URL with UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD."
            ) from None
        raise IndexUnavailableError(
            f"{problem} ({type(error).__name__}). Check the network and that address."
        ) from None


def _fetch_files(project: str, url: str = "") -> list[Any]:
    """Fetch from the index at `url`, or else, as uv does, from the first configured index that has `project`."""
    import pypi_simple

    configured = [*list_extra_indexes(), find_default_index() or PackageIndex(pypi_simple.PYPI_SIMPLE_ENDPOINT)]
    indexes = [PackageIndex.parse(url)] if url else configured
    return next(filter(None, (_fetch_index_files(index, project) for index in indexes)), [])


def _fetch_wheels(project: str) -> dict[Version, list[Any]]:
    wheels: dict[Version, list[Any]] = {}
    for file in _fetch_files(project):
        if file.package_type == "wheel":
            version = Version(file.version)
            if version >= catalogue.OLDEST_VERSION and not version.is_prerelease and not version.local:
                wheels.setdefault(version, []).append(file)
    return wheels


def _list_supported_pythons(jax_wheel: Any, jaxlib_wheels: list[Any]) -> tuple[str, ...]:
    allowed = SpecifierSet(jax_wheel.requires_python or "")
    minors = {int(minor) for file in jaxlib_wheels for minor in re.findall(r"-cp3(\d+)-cp", file.filename)}
    return tuple(f"3.{minor}" for minor in sorted(minors) if f"3.{minor}" in allowed)


def fetch_releases(known: Catalogue) -> list[BuildSpec]:
    jax = _fetch_wheels("jax")
    if not jax:
        raise IndexUnavailableError(
            "The package index has no releases of JAX. Check UV_DEFAULT_INDEX or PIP_INDEX_URL."
        )
    jaxlib = _fetch_wheels("jaxlib") if jax.keys() - known.releases_by_version.keys() else {}
    releases = []
    for version, (wheel, *_) in jax.items():
        if version in known.releases_by_version:
            releases.append(replace(known.releases_by_version[version], yanked=wheel.is_yanked))
        elif wheel.upload_time is None:
            log_message(f"JAX {version} is skipped: the package index gives no upload time to pin its dependencies by.")
        else:
            matching = max((v for v in jaxlib if v <= version), default=version)
            date = f"{wheel.upload_time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
            pythons = _list_supported_pythons(wheel, jaxlib.get(matching, []))
            releases.append(BuildSpec(str(version), date, pythons, wheel.is_yanked))
    return releases


@cache
def fetch_uploads(project: str, url: str = "") -> dict[Version, datetime | None]:
    """Return the upload time, if known, of each version that is not yanked. `url` defaults to the user's indexes."""
    uploads: dict[Version, datetime | None] = {}
    for file in _fetch_files(project, url):
        with suppress(InvalidVersion):  # a version that predates PEP 440
            if not file.is_yanked:
                uploads.setdefault(Version(file.version or ""), file.upload_time)
    return uploads


def lacks_upload_times() -> bool:
    """Return whether the index omits upload times, or False if it is unavailable."""
    with suppress(IndexUnavailableError):
        return {file.upload_time for file in _fetch_files("jax")} == {None}
    return False


def _refresh_cached_catalogue() -> None:
    known = Catalogue.load_default()
    known_states = {(release.sort_key, release.yanked) for release in known.releases_by_version.values()}
    updates = [release for release in fetch_releases(known) if (release.sort_key, release.yanked) not in known_states]
    if updates:
        path = catalogue.get_cached_catalogue_path()
        merged = Catalogue([*catalogue.read_releases(path), *updates])
        catalogue.write_releases(path, merged.releases_by_version.values())


def select_from_catalogue[T](
    select: Callable[[Catalogue], T],
    recorded: Iterable[BuildSpec] = (),
    *,
    query_index: bool,
    require_refresh: bool = False,
) -> T:
    """Apply `select` to the catalogue, after refreshing it from the package index if `query_index` is set.

    An unavailable index is an error only with `require_refresh`, or if `select` names an unknown release.
    """
    try:
        if query_index:
            _refresh_cached_catalogue()
    except IndexUnavailableError as index_error:
        if require_refresh:
            raise
        try:
            selection = select(Catalogue.load_default(recorded))
        except UnknownReleaseError as release_error:
            raise UserError(f"{release_error} {index_error}") from None
        log_message(f"{index_error} Only releases already known are used.")
        return selection
    return select(Catalogue.load_default(recorded))
