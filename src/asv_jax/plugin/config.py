"""Reads a tracker out of asv's configuration and arguments."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config

from asv_jax.analysis.comparisons import DEFAULT_FACTOR, Thresholds
from asv_jax.builds.catalogue import Catalogue
from asv_jax.errors import UserError
from asv_jax.plugin import config_file, result_files
from asv_jax.plugin.environment import create_environments
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.sampling.suite_plan import Tracker
from asv_jax.system import hardware

DEFAULT_RELEASES = ["v0.4.30", "v0.5.0", "latest"]


def get_thresholds(conf: Any, args: Any = None) -> Thresholds:
    return config_file.parse_thresholds(conf.regressions_thresholds, getattr(args, "factor", DEFAULT_FACTOR))


def _create_settings(conf: Any, options: dict[str, Any]) -> SamplingSettings:
    attributes = dict(options.get("attribute") or {})
    if "cpu_affinity" in attributes:
        hardware.set_cpu_affinity(attributes.pop("cpu_affinity"))
    settings = SamplingSettings(
        quick=bool(options.get("quick")),
        timeout_seconds=conf.default_benchmark_timeout,
        attributes=attributes,
        show_output=bool(options.get("show_stderr")),
    )
    launch_method = options.get("launch_method") or conf.launch_method or "auto"
    return settings if launch_method == "auto" else replace(settings, fork=launch_method == "forkserver")


def create_tracker(conf: Any, args: Any = None, directory: Path = Path()) -> Tracker:
    """`args` is what asv parsed, and each command has its own options."""
    options = vars(args) if args else {}
    releases = getattr(conf, "releases", DEFAULT_RELEASES)
    return Tracker(
        directory,
        directory / conf.benchmark_dir,
        directory / conf.results_dir,
        releases if isinstance(releases, str) else " ".join(map(str, releases)),
        _create_settings(conf, options),
        get_thresholds(conf, args),
        lambda gpu: create_environments(conf, options.get("env_spec"), Catalogue.load_default(), gpu, directory),
        result_files.rebuild_result_files,
        options.get("machine"),
    )


def load_tracker(config_path: Path | None = None) -> Tracker:
    """Load the tracker for an `asv-jax` subcommand. asv's own commands read the file before plugins load."""
    path = config_file.find_config(config_path)
    try:
        return create_tracker(Config.from_json(config_file.read_config(path)), directory=path.parent)
    except util.UserError as error:
        raise UserError(f"{error} {config_file.CONFIG_HINT}") from None
