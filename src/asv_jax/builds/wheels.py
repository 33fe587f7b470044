"""Creates builds from wheels of JAX or jaxlib, and from nightlies."""

import hashlib
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from asv_jax.builds import index
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.commits import JaxlibChoice
from asv_jax.builds.overlay import Overlay
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.system.redaction import redact_urls_and_credentials

NIGHTLY_INDEX_VARIABLE = "ASV_JAX_NIGHTLY_INDEX"


def is_wheel(text: str) -> bool:
    return text.partition("?")[0].partition("#")[0].lower().endswith(".whl")


def _find_base_release(version: Version, catalogue: Catalogue) -> BuildSpec:
    """Return the newest release up to `version`, which supplies the dependencies of a build of `version`."""
    earlier = [release for release in catalogue.releases if release.sort_key <= version]
    if not earlier:
        raise UserError(f"JAX {version} is too old: the history starts at {catalogue.releases[0].name}.")
    return earlier[-1]


class Wheel:
    def __init__(self, text: str) -> None:
        """`text` is a path or a URL."""
        display_name = redact_urls_and_credentials(text)
        if "://" in text:
            url, file_name, content = text, unquote(urlsplit(text).path.rpartition("/")[2]), text.encode()
        elif (path := Path(text).expanduser().resolve()).is_file():
            url, file_name, content = path.as_uri(), path.name, path.read_bytes()
        else:
            raise UserError(f"There is no file {text}. Give the path of a wheel of jax or jaxlib.")
        try:
            self.project, self.version, _, _ = parse_wheel_filename(file_name)
        except InvalidWheelFilename:
            raise UserError(
                f"{display_name} is not a valid wheel file name. Restore the name that it was built with."
            ) from None
        if self.project not in ("jax", "jaxlib"):
            raise UserError(f"{display_name} is a wheel of {self.project}, not of jax or jaxlib. Add it with --with.")
        # Two wheels can have one name, and a wheel of a release's version need not be that release.
        self.label = f"{self.project} {self.version} (wheel {hashlib.sha256(content).hexdigest()[:6]})"
        self.requirement = f"{self.project} @ {url}"

    def create_spec(self, catalogue: Catalogue, jaxlib: JaxlibChoice | None) -> BuildSpec:
        if self.project == "jaxlib" or not jaxlib:
            jaxlib = JaxlibChoice(_find_base_release(self.version, catalogue))
        return jaxlib.release.create_variant(self.label, overlay=Overlay(wheels=(self.requirement, *jaxlib.wheels)))


def parse_jaxlib_choice(text: str, catalogue: Catalogue) -> JaxlibChoice:
    """Parse `text`, a released version or a wheel of jaxlib."""
    if not is_wheel(text):
        return JaxlibChoice(catalogue.find_release(text.lower().removeprefix("jaxlib").lstrip("=- ")))
    wheel = Wheel(text)
    if wheel.project != "jaxlib":
        raise UserError(
            f"{redact_urls_and_credentials(text)} is not a wheel of jaxlib. Name one, or a version such as 0.8.2."
        )
    return JaxlibChoice(_find_base_release(wheel.version, catalogue), (wheel.requirement,))


def create_nightly_spec(version: Version | None, catalogue: Catalogue, jaxlib: JaxlibChoice | None) -> BuildSpec:
    """Return the nightly `version`, or the newest. It runs on the jaxlib of the same version if the index has one."""
    url = os.environ.get(NIGHTLY_INDEX_VARIABLE, "").strip()
    if not url:
        raise UserError(
            f"Name the index that has JAX's nightlies with --nightly-index, or with {NIGHTLY_INDEX_VARIABLE}."
        )
    available = sorted(candidate for candidate in index.fetch_uploads("jax", url) if candidate.is_prerelease)
    if not available or (version and version not in available):
        newest = f"Its newest is {available[-1]}" if available else "Check its address"
        raise UserError(
            f"{redact_urls_and_credentials(url)} has no nightly of JAX{f' {version}' if version else ''}. {newest}."
        )
    version = version or available[-1]
    if not jaxlib:
        matching_jaxlib = (f"jaxlib=={version}",) if version in index.fetch_uploads("jaxlib", url) else ()
        jaxlib = JaxlibChoice(_find_base_release(version, catalogue), matching_jaxlib)
    overlay = Overlay(wheels=(f"jax=={version}", *jaxlib.wheels), index=url)
    return jaxlib.release.create_variant(str(version), overlay=overlay)
