"""Reads asv.conf.json for the `asv-jax` subcommands without importing asv, which is slow."""

import re
from pathlib import Path
from typing import Any

import json5

from asv_jax.analysis.comparisons import DEFAULT_FACTOR, Thresholds
from asv_jax.errors import UserError

# These three are asv's own.
CONFIG_FILE_NAMES = ("asv.conf.json", "asv.conf.jsonc")
CONFIG_VERSION = 1
DEFAULT_RESULTS_DIRECTORY = "results"

CONFIG_HINT = "Run this in a tracker's directory, or name its asv.conf.json with --config."


def find_config(config_path: Path | None) -> Path:
    candidates = [config_path] if config_path else [Path(name) for name in CONFIG_FILE_NAMES]
    found = [path for path in candidates if path.exists()]
    if not found:
        raise UserError(f"There is no file {candidates[0]}. {CONFIG_HINT}")
    if len(found) > 1:
        raise UserError(
            f"This directory has both {' and '.join(CONFIG_FILE_NAMES)}. Remove one, or name one with --config."
        )
    return found[0]


def read_config(path: Path) -> dict[str, Any]:
    try:
        settings = json5.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        cause = re.sub(r"^<string>:(\d+)", r"line \1:", str(error)) if path.read_bytes().strip() else "it is empty"
        raise UserError(f"{path} is not valid JSON: {cause}. Look for a missing comma or quote there.") from None
    if not isinstance(settings, dict) or settings.get("version") != CONFIG_VERSION:
        raise UserError(f'{path} needs "version": {CONFIG_VERSION} at its top level, with no quotes on the number.')
    for key in ("benchmark_dir", "results_dir"):
        if not isinstance(settings.get(key, ""), str):
            raise UserError(f'In {path}, "{key}" must be the name of a directory, in quotes.')
    return settings


def parse_thresholds(thresholds: Any, factor: float = DEFAULT_FACTOR) -> Thresholds:
    try:
        fractions = {re.compile(key).pattern: float(fraction) for key, fraction in thresholds.items()}
    except (re.error, ValueError, TypeError, AttributeError):
        raise UserError(
            'In asv.conf.json, write "regressions_thresholds" as patterns and fractions, such as {"loops.*": 0.2}.'
        ) from None
    return Thresholds(factor, fractions)


def read_report_settings(config_path: Path | None) -> tuple[Path, Thresholds]:
    """Return the results directory and the thresholds."""
    path = find_config(config_path)
    settings = read_config(path)
    results_directory = path.parent / settings.get("results_dir", DEFAULT_RESULTS_DIRECTORY)
    return results_directory, parse_thresholds(settings.get("regressions_thresholds", {}))
