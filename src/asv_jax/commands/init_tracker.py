"""`asv-jax init`: creates a tracker, with the bundled suite or an existing asv suite."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from asv_jax.builds.libraries import is_under_test
from asv_jax.errors import UserError, log_message
from asv_jax.suites.extras import is_project
from asv_jax.suites.user_file import find_asv_suite, read_asv_config

CONFIG_FILE_NAME = "asv.conf.json"
TRACKER_DIRECTORY_NAME = "jax-tracker"  # used in a project that already has its own asv.conf.json


def _get_starter_directory() -> Path:
    packaged = Path(__file__).parents[1] / "starter_files"
    return packaged if packaged.exists() else Path(__file__).parents[3]  # a wheel, or a checkout


def _parse_requirements(conf: dict[str, Any]) -> dict[str, list[str]]:
    """Return the last listed version of each package in asv's matrix, except JAX, which the releases provide."""
    matrix = conf.get("matrix", {})
    listed = matrix.get("req", {}) if matrix.keys() & {"req", "env", "env_nobuild"} else matrix
    requirements = {}
    for name, versions in listed.items():
        candidates = versions if isinstance(versions, list) else [versions]
        pinned = [version for version in candidates if version is not None]
        if (pinned or versions == []) and not is_under_test(name.removeprefix("pip+").partition("[")[0]):
            requirements[name] = pinned[-1:] or [""]
    return requirements


def _find_checkout(conf: Path, repo: str) -> Path | None:
    """Return the project that the suite measures. If `repo` is a URL, look around `conf` for it."""
    directory = conf.resolve().parent
    candidates = [directory, directory.parent] if ":" in repo else [(directory / repo).resolve()]
    return next((path for path in candidates if is_project(path)), None)


def _create_adopted_config(directory: Path, adopted_path: Path) -> dict[str, Any]:
    """Return the bundled configuration, with `benchmark_dir` set to the suite at `adopted_path`."""
    candidates = (adopted_path, adopted_path / CONFIG_FILE_NAME, adopted_path.parent / CONFIG_FILE_NAME)
    conf = next(filter(Path.is_file, candidates), None)
    suite = find_asv_suite(conf) if conf and conf in (adopted_path, adopted_path / CONFIG_FILE_NAME) else adopted_path
    if not suite.is_dir() or not any(suite.rglob("*.py")):
        raise UserError(f"There is no asv suite in {suite}. Name its directory, or its {CONFIG_FILE_NAME}.")
    if not (suite / "__init__.py").exists():
        raise UserError(f"{suite} has no __init__.py, which asv needs. Add one, or use `asv-jax track {suite}`.")
    original_config = read_asv_config(conf) if conf and find_asv_suite(conf).resolve() == suite.resolve() else {}
    settings = json.loads((_get_starter_directory() / CONFIG_FILE_NAME).read_bytes())
    settings["benchmark_dir"] = os.path.relpath(suite.resolve(), directory.resolve())
    if requirements := _parse_requirements(original_config):
        settings["matrix"] = {"req": requirements}
    if conf and (project := str(original_config.get("project", "jax"))).lower() != "jax":
        if checkout := _find_checkout(conf, str(original_config.get("repo", "."))):
            settings["with"] = [f"./{os.path.relpath(checkout, directory.resolve())}"]
        else:
            log_message(
                f'If the suite imports {project}, add "with": ["PACKAGE OR CHECKOUT"] to the new {CONFIG_FILE_NAME}.'
            )
    log_message(f"The tracker measures {suite} in place.")
    return dict(settings)


def _has_plain_asv_suite(directory: Path) -> bool:
    try:
        conf = read_asv_config(directory / CONFIG_FILE_NAME)
    except (OSError, UserError):
        return False
    return conf.get("environment_type") != "jax" and find_asv_suite(directory / CONFIG_FILE_NAME).is_dir()


def create_tracker(directory: Path, adopt: Path | None) -> tuple[Path, list[Path], list[Path]]:
    """Return the tracker's directory, the files written, and the existing files that were kept."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file. Name a directory, new or existing.")
    if _has_plain_asv_suite(directory):
        directory, adopt = directory / TRACKER_DIRECTORY_NAME, adopt or directory
    settings, source = _create_adopted_config(directory, adopt) if adopt else None, _get_starter_directory()
    written, kept = [], []
    for file in sorted([source / CONFIG_FILE_NAME, *([] if adopt else (source / "benchmarks").rglob("*.py"))]):
        target = directory / file.relative_to(source)
        if target.exists() or target.is_symlink():
            kept.append(target)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if settings:
            target.write_text(json.dumps(settings, indent=4) + "\n", encoding="utf-8")
        else:
            shutil.copyfile(file, target)
        written.append(target)
    return directory, written, kept
