"""Format version checks for the stored files."""

import json
from pathlib import Path
from typing import Any

from asv_jax.errors import UserError

# The exceptions that parsing a damaged file can raise.
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, IndexError, ZeroDivisionError)


def check_format_version(path: Path, version: int, max_version: int) -> None:
    if version > max_version:
        raise UserError(
            f"{path} has format {version}, and this asv-jax reads up to {max_version}. Upgrade asv-jax to open it."
        )


def read_versioned_json(path: Path, version_key: str, max_version: int) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_bytes())
    check_format_version(path, data[version_key], max_version)
    return data
