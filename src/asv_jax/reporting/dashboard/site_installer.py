"""Moves a generated site into the output directory, which may also hold a git checkout and the user's own pages."""

import html
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asv_jax.errors import UserError

# All other paths are asv's own output, which `asv publish` regenerates.
COMMITTED_PATHS = ("index.html", "compare.html", "machines.html", "releases", "workloads", "site")
MARKER_PATH = Path("site/verdicts.js")  # identifies a directory as a published site


def _is_generated_page(site_directory: Path, path: Path) -> bool:
    """Return whether the page embeds its own `path`. A user's copy of a generated page does not, and is kept."""
    text = (site_directory / path).read_text(encoding="utf-8", errors="replace")
    return f'data-path="{html.escape(path.as_posix())}"' in text


def _is_generated(site_directory: Path, path: Path) -> bool:
    """Return whether `path`, which publishing would replace, was written by asv-jax or by stock asv."""
    if not any((site_directory / marker).exists() for marker in (MARKER_PATH, "asv.js")):
        return False
    if path.suffix != ".html":
        return True
    return _is_generated_page(site_directory, path) or b"airspeed velocity" in (site_directory / path).read_bytes()


def _find_stale_files(site_directory: Path, new_paths: set[Path]) -> Iterator[Path]:
    """Yield the pages and graphs of releases, workloads and machines that no longer exist."""
    for page in (*site_directory.glob("releases/*.html"), *site_directory.glob("workloads/*.html")):
        path = page.relative_to(site_directory)
        if path not in new_paths and _is_generated_page(site_directory, path):
            yield page
    graphs = (*site_directory.glob("graphs/summary/*.json"), *site_directory.glob("graphs/arch-*/**/*.json"))
    yield from (graph for graph in graphs if graph.relative_to(site_directory) not in new_paths)


def _update_gitignore(site_directory: Path, new_paths: set[Path]) -> None:
    """Ignore asv's large files, unless `site_directory` is itself a checkout, which is served whole."""
    ignored_names = sorted({path.parts[0] for path in new_paths} - set(COMMITTED_PATHS))
    lines, gitignore = [f"/{name}" for name in ignored_names], site_directory / ".gitignore"
    old_lines = gitignore.read_text(encoding="utf-8", errors="replace").splitlines() if gitignore.exists() else []
    if old_lines and not ("/classic.html" in old_lines and set(old_lines) <= set(lines)):
        return  # the user wrote or edited it
    if (site_directory / ".git").exists():
        gitignore.unlink(missing_ok=True)
    else:
        gitignore.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def install_site(staging_directory: Path, site_directory: Path) -> None:
    """Replace the generated files in `site_directory` with those of `staging_directory`, on the same file system."""
    new_paths = {path.relative_to(staging_directory) for path in staging_directory.rglob("*") if path.is_file()}
    existing_paths = (path for path in new_paths if (site_directory / path).exists())
    if conflicts := sorted(str(path) for path in existing_paths if not _is_generated(site_directory, path)):
        raise UserError(
            f"{site_directory} holds files of your own that the site would replace: {', '.join(conflicts[:5])}. "
            "Nothing was changed. Rename them, or publish to another directory with -o."
        )
    stale_files = list(_find_stale_files(site_directory, new_paths))
    # The marker is moved first, so that publishing can be repeated after an interruption.
    for path in sorted(new_paths, key=lambda path: path != MARKER_PATH):
        (site_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / path).replace(site_directory / path)
    for path in stale_files:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first directory that is not empty
            for directory in path.parents:
                directory.rmdir()
    _update_gitignore(site_directory, new_paths)
