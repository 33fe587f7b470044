"""asv's own site. It is written in another process, since it takes about as long as the dashboard."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from asv import util
from asv.commands.publish import Publish
from asv.console import log

from asv_jax.plugin.repo import ReleaseRepo

_inherited_tasks: list[Callable[[], None]] = []  # filled only in the child process


def _write_site(conf: Any, export: Callable[[Path], None], directory: Path, range_spec: str | None) -> None:
    results_directory = directory.with_name("results")
    export(results_directory)
    ReleaseRepo.results_dir = conf.results_dir
    conf.results_dir, conf.html_dir, conf.branches = str(results_directory), str(directory), [None]
    if conf.show_commit_url == "#":
        conf.show_commit_url = f"{conf.project_url}/releases#"
    # asv would send each series to a pool of processes, which costs more than finding its steps.
    util.get_multiprocessing_pool = lambda _: ThreadPool(1)
    with log.set_level(logging.WARNING):
        Publish.run(conf, range_spec=range_spec, pull=False)
    (directory / "index.html").rename(directory / "classic.html")
    feed = directory / "regressions.xml"
    feed.write_bytes(feed.read_bytes().replace(b"index.html#", b"classic.html#"))


def _run_inherited_task() -> None:
    _inherited_tasks.pop()()


@contextmanager
def write_site_in_background(
    conf: Any, export: Callable[[Path], None], staging_directory: Path, range_spec: str | None
) -> Iterator[None]:
    """Write the site during the block, then move it to `staging_directory`. `export` writes asv's result files."""
    directory = staging_directory.with_name("classic")  # asv starts by emptying the directory that it is given
    task = partial(_write_site, conf, export, directory, range_spec)
    # A fork inherits its initializer's arguments, including the estimates. Submitted arguments would be pickled.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _inherited_tasks.append, (task,)) as pool:
        future = pool.submit(_run_inherited_task)
        yield
        future.result()
    for path in list(directory.iterdir()):
        path.rename(staging_directory / path.name)
