"""The `asv-jax` command, with the subcommands that asv lacks. Each imports lazily, for a fast start."""

import gc
import os
import shlex
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import click

from asv_jax.errors import UserError, format_error, log_message
from asv_jax.reporting.formats import OutputFormat
from asv_jax.system import startup

PATH = click.Path(readable=False, path_type=Path)  # each command validates its paths, with a hint in the error
DEVICE = click.Choice(["cpu", "gpu"], case_sensitive=False)
DEFAULT_PYTHON = "3.12"  # the one version that every release supports

list_option = partial(click.option, multiple=True, callback=lambda context, parameter, values: list(values))
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(OutputFormat, case_sensitive=False),
    default="text",
    help="How to print the result.",
)
bench_option = list_option("--bench", "-b", metavar="PATTERN", help="Only benchmarks that match, as for `asv run`.")
config_option = click.option("--config", type=PATH, help="The tracker's asv.conf.json, if not in this directory.")
python_option = click.option(
    "--python", metavar="VERSION", default=DEFAULT_PYTHON, help="The Python that the releases run on."
)

# For the commands that run a user's file. The first five take the names of the fields of `FileOptions`.
with_option = list_option(
    "--with", "libraries", metavar="LIBRARY", help="Add a library: NAME, NAME==VERSION or a checkout."
)
share_option = list_option(
    "--share", "shared_paths", type=PATH, help="A directory that the file only reads, so it is never copied."
)
timeout_option = click.option(
    "--timeout",
    "timeout_seconds",
    metavar="SECONDS",
    type=click.FloatRange(min=1),
    default=60,
    help="After this, a file counts as hung.",
)
cases_option = list_option("--bench", "-b", "patterns", metavar="PATTERN", help="Only the file's cases that match.")
file_type_option = click.option(
    "--form", "file_type_name", help="script, setup, pytest, google_benchmark, asv or notebook. Default: detect."
)
jaxlib_option = click.option("--jaxlib", help="For a checkout or a wheel of JAX: a jaxlib version or wheel to run on.")
nightly_option = click.option("--nightly-index", metavar="URL", help="The package index that has JAX's nightlies.")


def _export_source_options(jaxlib: str | None, nightly_index: str | None) -> None:
    """Set the options as environment variables, which is the only way that asv's own commands can take them."""
    settings = {"ASV_JAX_JAXLIB": jaxlib, "ASV_JAX_NIGHTLY_INDEX": nightly_index}
    os.environ.update({name: value for name, value in settings.items() if value})


class CommandGroup(click.Group):
    def invoke(self, context: click.Context) -> None:
        """click would exit with status 1 on these exceptions, which here means a regression."""
        try:
            super().invoke(context)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            sys.exit(141)


@click.group("asv-jax", CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
def app() -> None:
    """Track JAX's speed, memory and accuracy across releases. `asv run`, `compare` and `publish` do the rest."""


@app.command()
@click.argument("before", metavar="[A]", required=False, help="Your release. Alone, it asks where to move.")
@click.argument("after", metavar="[B]", required=False, help="The release to upgrade to.")
@bench_option
@click.option("--for", "user_kind_text", metavar="KIND", help="Only the programs of a kind of user, as in statistics.")
@click.option("--all", "show_all", is_flag=True, help="Every finding, in version order.")
@click.option("--machine", "-m", metavar="NAME", help="Default: this one, if recorded.")
@format_option
@config_option
def report(before: str | None, after: str | None, config: Path | None, **options: Any) -> None:
    """List findings, for the whole history or one upgrade. Given one release, say which to move to.

    Exits 0 for no regression, 1 for a regression or failure, 2 for an error, and 3 where none was
    found but the data cannot rule out a large one.
    """
    from asv_jax.commands import report as command
    from asv_jax.plugin import config_file

    gc.disable()  # all objects live until exit, and collecting over a year of runs takes a sixth of the time
    results_directory, thresholds = config_file.read_report_settings(config)
    request = command.ReportRequest(results_directory, thresholds, **options)
    sys.exit(command.print_answer(request, before, after))


@app.command()
@click.argument("file", type=PATH, help="A script, a notebook, or a file or directory of benchmarks.")
@click.argument("releases", nargs=-1, help="Releases, ranges, checkouts or wheels. Default: all.")
@click.option("--device", type=DEVICE, default="cpu", help="Where to run it.")
@format_option
@with_option
@list_option("--try", "try_options", help="Also measure with NAME=VALUE set, or with NAME==VERSION.")
@click.option("--sweep", metavar="LIBRARY", help="Hold JAX, and walk a library's releases.")
@click.option("--bisect", is_flag=True, help="Install only what finds the first bad release.")
@click.option("--again/--resume", default=True, help="Measure afresh, or carry on from this file's last run here.")
@share_option
@click.option("--factor", default=1.1, help="The smallest change in time that counts. Finer takes longer.")
@timeout_option
@click.option("--chart", type=PATH, help="Where to save the SVG. Default: NAME-jax.svg, here.")
@click.option("--html", type=PATH, help="Also save the dashboard's page, as one file.")
@python_option
@cases_option
@file_type_option
@jaxlib_option
@nightly_option
@click.pass_obj
def track(
    arguments: list[str],
    /,
    file: Path,
    releases: tuple[str, ...],
    output_format: OutputFormat,
    try_options: list[str],
    sweep: str | None,
    bisect: bool,
    again: bool,
    factor: float,
    chart: Path | None,
    html: Path | None,
    python: str,
    jaxlib: str | None,
    nightly_index: str | None,
    **file_options: Any,
) -> None:
    """Run your own file on each release, and print its history and findings. Exits as `report` does.

    The file's own arguments go after --.
    """
    from asv_jax.analysis.comparisons import Thresholds
    from asv_jax.commands import timelines
    from asv_jax.commands import track as command
    from asv_jax.suites.user_file import FileOptions, UserFile

    thresholds = Thresholds(factor)
    user_file = UserFile.from_path(file, FileOptions(python, arguments=arguments, **file_options))
    _export_source_options(jaxlib, nightly_index)
    builds, kind = timelines.create_track_timeline(list(releases), try_options, sweep, python, bisect=bisect)
    request = command.TrackRequest(user_file, builds, thresholds, bisect=bisect, resume=not again, kind=kind)
    sys.exit(command.track_file(request, output_format, chart or Path(f"{file.absolute().stem}-jax.svg"), html))


@app.command()
@click.argument("target", metavar="FILE|BENCHMARK", help="A file as for track, or a benchmark.")
@click.argument("before", metavar="A", help="The good release. Alone, explains a cliff in it.")
@click.argument("after", metavar="[B]", required=False, help="The bad release.")
@click.option("--repo", help="A clone of JAX, or its URL, in which to find the commit.")
@click.option("--device", type=DEVICE, help="Where to run it.")
@click.option("--profile", is_flag=True, help="Also save profiler traces.")
@click.option("--output", "-o", type=PATH, help="The directory to save the report in.")
@with_option
@share_option
@timeout_option
@python_option
@config_option
@cases_option
@file_type_option
@jaxlib_option
@nightly_option
@click.pass_obj
def explain(
    arguments: list[str],
    /,
    target: str,
    before: str,
    after: str | None,
    repo: str | None,
    device: str | None,
    profile: bool,
    output: Path | None,
    config: Path | None,
    jaxlib: str | None,
    nightly_index: str | None,
    **file_options: Any,
) -> None:
    """Say why a case got worse: which release, commit, package and layer, and what undoes it. Prints Markdown."""
    from asv_jax.builds import git
    from asv_jax.commands import timelines
    from asv_jax.commands.explain import command, targets
    from asv_jax.plugin.config import load_tracker
    from asv_jax.suites.user_file import FileOptions, UserFile

    is_file = target.lower().endswith((".py", ".ipynb")) or os.path.exists(target)  # noqa: PTH110 - any text
    options = FileOptions(device=device or "cpu", arguments=arguments, **file_options)
    user_file = UserFile.from_path(Path(target), options) if is_file else None
    _export_source_options(jaxlib, nightly_index)
    releases = timelines.create_explain_timeline(before, after)
    repository = git.open_repository(repo) if repo else None
    context_options = {"output_directory": output, "profile": profile, "repository": repository}
    if user_file:
        context_manager = targets.open_file_context(user_file, releases, **context_options)
    else:
        tracker = load_tracker(config)
        context_manager = targets.open_benchmark_context(tracker, target, releases, device, **context_options)
    with context_manager as context:
        explanation = command.create_explanation(context)
        print(explanation.text, flush=True)
        command.save_explanation(context, explanation)
    sys.exit(explanation.exit_status)


@app.command()
@click.argument("releases", metavar="RANGE", help="As for `asv run`: ALL, NEW, A..B and so on.")
@bench_option
@click.option("--partition", "-p", help="The Slurm partition.")
@click.option("--account", "-A", help="The account to charge.")
@click.option("--gpus", type=click.IntRange(min=0), default=0, help="GPUs for each job.")
@click.option("--time", "-t", default="120", help="Each job's time limit, as sbatch takes it.")
@list_option("--sbatch", metavar="KEY=VALUE", help="Any other sbatch setting.")
@click.option("--exclusive/--no-exclusive", default=True, help="Whether each job has its node to itself.")
@click.option("--jobs", type=click.IntRange(min=1), help="How many jobs. Default: one for each workload.")
@click.option("--cuda", type=click.IntRange(12, 13), help="The nodes' CUDA. Default: ask one.")
@click.option("--cache", type=PATH, help="A directory for environments that the nodes can see.")
@click.option("--dry-run", "-n", is_flag=True, help="Show the jobs, disk and node-hours.")
@click.option("--pull/--no-pull", default=True, help="Whether to look for new releases.")
@config_option
def cluster(
    releases: str,
    bench: list[str],
    jobs: int | None,
    cuda: int | None,
    cache: Path | None,
    dry_run: bool,
    pull: bool,
    config: Path | None,
    **resources: Any,
) -> None:
    """Measure releases as a Slurm job array. Run it again to collect finished jobs and submit what is missing."""
    from asv_jax.builds import spec_parser
    from asv_jax.commands.cluster import command, slurm
    from asv_jax.plugin.config import load_tracker

    if not dry_run:
        slurm.require_slurm()
    if cache:
        os.environ["ASV_JAX_CACHE"] = str(cache)
    tracker = load_tracker(config)
    if not spec_parser.are_release_names(spec_parser.split_names(releases)):
        raise UserError(
            "A cluster's jobs add releases to the history. Measure other builds with `srun asv continuous`."
        )
    builds = tracker.select_builds(releases, pull)
    request = command.ClusterRequest(tracker, builds, bench, slurm.Resources(**resources), jobs, cuda)
    if not builds:
        print("There are no releases left to measure.")
    elif dry_run:
        print(command.format_dry_run(request))
    else:
        sys.exit(command.run_jobs(request))


@app.command()
@config_option
def rebuild(config: Path | None) -> None:
    """Make asv's result files afresh from the observations, as after a merge. Older formats are converted."""
    from asv_jax.plugin import result_files
    from asv_jax.plugin.config import load_tracker
    from asv_jax.storage.store import ResultStore

    store = ResultStore(load_tracker(config).results_directory)
    store.restore_descriptions()
    print(f"{result_files.rebuild_result_files(store, store.result_sets.values())} of asv's result files changed.")


@app.command()
@click.argument("directory", metavar="DIR", type=PATH, help="Where to put the tracker.")
@click.option(
    "--adopt", type=PATH, help="An asv suite to measure in place of ours: its directory or its asv.conf.json."
)
def init(directory: Path, adopt: Path | None) -> None:
    """Make a tracker of your own, with our suite or yours. Files that exist are left alone."""
    from asv_jax.commands import init_tracker

    directory, written, kept = init_tracker.create_tracker(directory, adopt)
    for path in kept:
        log_message(f"Kept your {path}")
    print(f"Wrote {len(written)} files. Next: cd {shlex.quote(str(directory))}, then asv run")


@app.command()
@click.argument("release", required=False, help="The release to try the machine with. Default: latest.")
@python_option
@click.option("--environment", "-E", "existing", metavar="existing[:PYTHON]", help="Try an installed JAX.")
def doctor(release: str | None, python: str, existing: str | None) -> None:
    """Show the hardware, the load, and the smallest change that this machine can detect.

    On a GPU it also runs a self-test, and exits 1 if that fails.
    """
    from asv_jax.commands.doctor import print_diagnostics

    sys.exit(print_diagnostics(release, python, existing))


@app.command()
def prune() -> None:
    """Empty the cache of environments, but for those in use."""
    from asv_jax.builds import cache
    from asv_jax.system.files import remove_stale_scratch

    before = cache.list_environments()
    cache.evict_environments(0)
    remove_stale_scratch()
    remaining = cache.list_environments()
    bytes_before, bytes_after = (
        cache.count_bytes_on_disk(filter(None, environments.values())) for environments in (before, remaining)
    )
    freed_gb = (bytes_before - bytes_after) / 1e9
    print(f"Removed {len(before) - len(remaining)} environments ({freed_gb:.1f} GB). {len(remaining)} in use remain.")
    print("uv keeps the downloaded wheels, which `uv cache clean` removes.")


def main() -> None:
    startup.prepare_process()
    arguments = sys.argv[1:]
    has_file_arguments = "--" in arguments and arguments[0] in ("track", "explain")
    separator_index = arguments.index("--") if has_file_arguments else len(arguments)
    try:
        app(arguments[:separator_index], obj=arguments[separator_index + 1 :])
    except (UserError, OSError) as error:
        log_message(format_error(error))
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(2)  # Python would exit with 1, which here means a regression
