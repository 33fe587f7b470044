"""The libraries that a tracked file needs: from --with, and from its inline metadata (PEP 723)."""

import re
import shlex
import shutil
import tempfile
import tomllib
import zipfile
from functools import partial
from pathlib import Path

from asv_jax.builds import tools
from asv_jax.builds.base import compute_digest
from asv_jax.builds.libraries import is_under_test
from asv_jax.builds.requirements import parse_package_name, parse_requirement
from asv_jax.errors import UserError, log_message
from asv_jax.suites.projects import is_environment
from asv_jax.system.files import get_cache_directory

FILE_SUFFIXES = (".txt", ".in", ".toml", ".lock", ".yml", ".cfg", ".tar.gz", ".zip")  # ruamel.yaml is a package
_INLINE_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)+?)# ///[ \t]*$", re.MULTILINE)


def _read_inline_requirements(path: Path) -> list[str]:
    block = None if path.is_dir() else _INLINE_BLOCK.search(path.read_text(encoding="utf-8-sig", errors="replace"))
    try:
        dependencies = tomllib.loads(re.sub("(?m)^# ?", "", block[1]) if block else "").get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"The `# /// script` block in {path.name} is not valid TOML: {error}.") from None
    if not isinstance(dependencies, list) or not all(isinstance(item, str) for item in dependencies):
        raise UserError(f'In {path.name}, write dependencies as a list of strings, such as ["flax"].')
    return [requirement for requirement in dependencies if not is_under_test(parse_package_name(requirement))]


def _link_git_directory(source: Path, destination: Path) -> None:
    """Expose the git history, for versions derived from tags. `git describe` rewrites the index, so that is copied."""
    if source.is_file():  # a worktree, whose index is stored elsewhere
        destination.symlink_to(source)
    elif source.is_dir():
        destination.mkdir()
        for entry in source.iterdir():
            if entry.is_file():
                shutil.copy2(entry, destination)
            else:
                (destination / entry.name).symlink_to(entry)


def _list_build_artifacts(checkout: Path, directory: str, names: list[str]) -> list[str]:
    """Return those of `names` that are not source. A directory named `build` inside a package is source."""

    def is_artifact(path: Path) -> bool:
        is_build_output = path == checkout / "build" and path.is_dir() and not (path / "__init__.py").exists()
        is_tool_state = path.name in (".git", ".tox", "__pycache__") or path.suffix == ".egg-info"
        return is_build_output or is_tool_state or is_environment(path)

    return [name for name in names if is_artifact(Path(directory, name))]


def _build_wheel(checkout: Path, python: str) -> str:
    """Build from a copy, since a build writes to its directory. Cache by content, so that an edit is detected."""
    log_message(f"Building {checkout.name}")
    with tempfile.TemporaryDirectory() as build_directory:
        ignore = partial(_list_build_artifacts, checkout)
        copy = shutil.copytree(checkout, Path(build_directory, "source"), ignore=ignore, symlinks=True)
        _link_git_directory(checkout / ".git", copy / ".git")
        options = ["--wheel", f"--python={tools.find_python(python)}", f"--out-dir={build_directory}"]
        tools.run_uv("build", *options, copy, action=f"build {checkout.name}")
        (wheel,) = Path(build_directory).glob("*.whl")
        return _cache_wheel(wheel)


def _cache_wheel(wheel: Path) -> str:
    with zipfile.ZipFile(wheel) as archive:
        digest = compute_digest(sorted((member.filename, member.CRC) for member in archive.infolist()))
    cached_path = get_cache_directory() / "wheels" / digest / wheel.name
    cached_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel, cached_path)
    return f"{wheel.name.partition('-')[0]} @ {cached_path.as_uri()}"


def is_project(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("pyproject.toml", "setup.py"))


def is_path(text: str) -> bool:
    return text.startswith((".", "/", "~")) or (("/" in text or text.endswith(".whl")) and "://" not in text)


def reject_local_name(text: str, directory: Path = Path()) -> None:
    """Reject the name of a local file or checkout, since the index may have an unrelated package of that name."""
    if not re.fullmatch(r"[\w.-]+", text):
        return
    if text.lower().endswith(FILE_SUFFIXES) or ("." in text and (directory / text).is_file()):
        raise UserError(f"{text} is a file's name, not a package's. Name each package by itself, as in --with flax.")
    if is_project(directory / text):
        raise UserError(
            f"{text} could be your checkout or the package index's package of that name. "
            f"Write ./{text} for the checkout, or '{text}>=0' for the package."
        )


def resolve_requirement(text: str, python: str, directory: Path = Path()) -> str:
    """Return the requirement for a package, a wheel or a checkout. A relative path is resolved from `directory`."""
    path = directory / Path(text).expanduser()
    if not is_path(text):
        reject_local_name(text, directory)
        return text
    if zipfile.is_zipfile(path):
        return _cache_wheel(path)
    if not is_project(path):
        raise UserError(f"--with {text}: there is no pyproject.toml or setup.py there. Name a package or a checkout.")
    return _build_wheel(path.resolve(), python)


def reject_conflicting_versions(requirements: list[str], arguments: list[str]) -> None:
    first_indices: dict[str, int] = {}
    for index, text in enumerate(requirements):
        first_index = first_indices.setdefault(parse_package_name(text), index)
        if parse_requirement(requirements[first_index]) != parse_requirement(text):
            first, second = shlex.quote(arguments[first_index].strip()), shlex.quote(arguments[index].strip())
            raise UserError(
                f"{first} and {second} name one library, and a build can have only one version of it. "
                f"To compare the two, use `asv-jax track` with --with {first} --try {second}."
            )


def collect_requirements(path: Path, libraries: list[str], python: str) -> tuple[str, ...]:
    """Merge `libraries` with the inline dependencies of `path`. `libraries` wins for the same package."""
    requirements = [resolve_requirement(text.strip(), python) for text in libraries]
    for requirement in requirements:
        if is_under_test(parse_package_name(requirement)):
            raise UserError(f"--with {requirement} would change the release under test. Name releases instead.")
    reject_conflicting_versions(requirements, libraries)
    by_name = {
        parse_package_name(requirement): parse_requirement(requirement)
        for requirement in (*_read_inline_requirements(path), *requirements)
    }
    for name, parsed in by_name.items():
        parsed.name = name
    return tuple(sorted(map(str, by_name.values())))
