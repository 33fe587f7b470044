"""Replaces `run_from_conf_args` on asv's commands."""

import importlib
import traceback
from collections.abc import Callable
from typing import Any

from asv import util
from asv.commands import Command

from asv_jax.errors import UserError, format_error, log_message
from asv_jax.plugin.repo import ReleaseRepo

# For each of asv's command classes, the module and function in this package that replace it.
ADAPTERS = {
    "Run": ("run", "run_benchmarks"),
    "Continuous": ("run", "run_continuous"),
    "Find": ("find", "find_regression"),
    "Compare": ("compare", "compare_results"),
    "Publish": ("publish", "publish_site"),
    "Profile": ("profile", "profile_benchmark"),
    "Check": ("check", "check_suite"),
    "Setup": ("check", "set_up_environments"),
    "Rm": ("remove", "remove_results"),
    "Show": ("show", "show_results"),
}


def _create_adapter(module: str, function: str) -> Callable[[Any, Any], Any]:
    def run_from_conf_args(conf: Any, args: Any) -> Any:
        ReleaseRepo.results_dir = conf.results_dir  # asv does not pass its settings to a repository
        try:
            return getattr(importlib.import_module(f"asv_jax.plugin.{module}"), function)(conf, args)
        except BrokenPipeError:
            return 141
        except (UserError, OSError) as error:
            if function != "run_continuous":
                raise util.UserError(format_error(error)) from None
            log_message(format_error(error))
            return 2  # asv's status for an error is 1, which here means a regression
        except KeyboardInterrupt:
            log_message("Interrupted. Finished cases are saved, and `asv run --skip-existing` does the rest.")
            return 130
        except Exception:
            if function != "run_continuous":
                raise
            traceback.print_exc()
            return 2

    return run_from_conf_args


def install_adapters() -> None:
    for command in util.iter_subclasses(Command):
        if command.__name__ in ADAPTERS:
            command.run_from_conf_args = staticmethod(_create_adapter(*ADAPTERS[command.__name__]))
