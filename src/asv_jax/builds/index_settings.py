"""Reads the package indexes and credentials that the user has configured for uv or pip."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv_jax.errors import UserError
from asv_jax.system.redaction import redact_urls_and_credentials


@dataclass(frozen=True)
class PackageIndex:
    url: str = field(repr=False)
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "PackageIndex":
        """Parse `URL` or uv's `NAME=URL`."""
        match = re.fullmatch(r"([\w.-]+)=(.*)", text.strip())
        return cls(match[2], match[1]) if match else cls(text.strip())

    @property
    def uv_argument(self) -> str:
        return f"{self.name}={self.url}" if self.name else self.url

    @property
    def credentials(self) -> tuple[str, str] | None:
        """The credentials in uv's environment variables. The HTTP client finds those in the URL or .netrc itself."""
        prefix = "UV_INDEX_" + re.sub("[^A-Z0-9]", "_", self.name.upper())
        user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        return (user, password) if self.name and (user or password) else None


def _get_config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _create_parse_error(error: Exception) -> UserError:
    return UserError(redact_urls_and_credentials(f"Fix your uv.toml or pip.conf, which does not parse: {error}"))


def _read_uv_configs() -> list[dict[str, Any]]:
    paths = [Path(os.environ.get("UV_CONFIG_FILE") or _get_config_home() / "uv/uv.toml"), Path("/etc/uv/uv.toml")]
    try:
        return [tomllib.loads(path.read_text(encoding="utf-8-sig")) for path in paths if path.is_file()]
    except tomllib.TOMLDecodeError as error:
        raise _create_parse_error(error) from None


def _read_pip_config() -> configparser.RawConfigParser:
    user_paths = [Path("~/.pip/pip.conf").expanduser(), _get_config_home() / "pip/pip.conf"]
    paths = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", *map(str, user_paths), os.environ.get("PIP_CONFIG_FILE", "")]
    pip_config = configparser.RawConfigParser()
    try:
        pip_config.read(paths, encoding="utf-8-sig")
    except configparser.Error as error:
        raise _create_parse_error(error) from None
    return pip_config


def _parse_entry(entry: dict[str, Any]) -> PackageIndex:
    return PackageIndex(entry["url"], entry.get("name", ""))


def _iterate_default_indexes() -> Iterator[str | None]:
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        yield os.environ.get(name)
    for uv_config in _read_uv_configs():
        yield from (_parse_entry(entry).uv_argument for entry in uv_config.get("index", []) if entry.get("default"))
        yield uv_config.get("index-url") or uv_config.get("pip", {}).get("index-url")
    pip_config = _read_pip_config()
    for section in ("install", "global"):
        yield pip_config.get(section, "index-url", fallback=None)


def find_default_index() -> PackageIndex | None:
    """Return the default index configured for uv, or else for pip."""
    return next(map(PackageIndex.parse, filter(None, _iterate_default_indexes())), None)


def list_extra_indexes() -> list[PackageIndex]:
    """Return the indexes that uv queries before the default one, in uv's order."""
    in_variables = " ".join(os.environ.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL")).split()
    entries = [entry for uv_config in _read_uv_configs() for entry in uv_config.get("index", [])]
    in_files = [_parse_entry(entry) for entry in entries if not entry.get("default") and not entry.get("explicit")]
    return [*map(PackageIndex.parse, in_variables), *in_files]
