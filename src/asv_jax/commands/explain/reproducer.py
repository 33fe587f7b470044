"""Generates a script that shows a change with only JAX and NumPy, and verifies that it does."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv_jax.commands.explain.context import Side
from asv_jax.commands.explain.redaction import normalise_code, redact_code
from asv_jax.reporting.render import render_template
from asv_jax.sampling.file_sampler import FileSampler
from asv_jax.sampling.sampler import Sampler
from asv_jax.sampling.worker_process import STARTUP_DIRECTORY
from asv_jax.suites.series import Series
from asv_jax.system.redaction import redact_text

RUN_COUNT = 3


@dataclass(frozen=True)
class Reproducer:
    public_text: str
    private_text: str  # with the values that were redacted, which it may need in order to run. It is never saved
    file_names: list[str]  # of the user's files that its code comes from

    @property
    def is_redacted(self) -> bool:
        return self.public_text != self.private_text


def create_reproducer(source: dict[str, Any], series: list[Series], sampler: Sampler) -> Reproducer:
    """Render the script for `series`. If there are two, its first argument selects one."""
    user_file = sampler.user_file if isinstance(sampler, FileSampler) else None
    package, arguments = ("", user_file.options.arguments) if user_file else (sampler.suite_directory.name, [])
    statements = [text for text in source["statements"] if not re.match(r"from (asv_jax|__future__)", text)]
    helpers = {str(Path(package, name)): text for name, text in source["helpers"].items()}
    private_text, public_text = (
        _render_script(
            series,
            package,
            list(map(convert_code, statements)),
            {name: convert_code(text) for name, text in helpers.items()},
            list(map(convert_argument, arguments)),
        )
        for convert_code, convert_argument in ((normalise_code, str), (redact_code, redact_text))
    )
    module_path = Path(package, *series[0].benchmark_metadata["module"].split("."))
    main_name = user_file.path.name if user_file else f"{module_path}.py"
    return Reproducer(public_text, private_text, [main_name, *(name for name, text in helpers.items() if text)])


def _render_script(
    series: list[Series], package: str, statements: list[str], helpers: dict[str, str], arguments: list[str]
) -> str:
    first = series[0]
    kind = {"Rest": "Script", "Loop": "Script"}.get(first.kind, first.kind)
    kind = kind or ("Workload" if first.is_workload else "ordinary")
    cases = [
        ascii(tuple(case.params.values())) if not package else f"({', '.join(case.values)},)" if case.values else "()"
        for case in series
    ]
    context = {
        "statements": statements,
        "helpers": ascii(helpers) if helpers else "",
        "package": package,
        "cases": cases,
        "arguments": ascii(arguments) if arguments else "",
        "entry": first.case_metadata.get("entry"),
    }
    return render_template("reproducer.py.jinja", kind=kind, series=first, **context) + "\n"


@dataclass(frozen=True)
class ReproducerResult:
    values: tuple[float | None, float | None]  # None where the script failed
    shows_change: bool


@dataclass(frozen=True)
class ReproducerRunner:
    sampler: Sampler
    script: str
    sides: tuple[Side, Side]

    def run_script(self, side_index: int, wrapper: list[str]) -> float | None:
        """Run the script without asv-jax on the path, to verify that it is standalone. Return the printed value."""
        sampler, side = self.sampler, self.sides[side_index]
        is_cliff = self.sides[0].build == self.sides[1].build
        sandbox = sampler.sandbox if isinstance(sampler, FileSampler) else None
        installation = sampler.worker_pool.get_installation(side.build)
        paths = [str(STARTUP_DIRECTORY), installation.overlay_directory, sandbox.python_path if sandbox else ""]
        variables = {**sampler.get_device_variables(side.series), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        path = str(sandbox.file if sandbox else sampler.scratch_directory / "reproducer.py")
        request = {
            "task": "run_script",
            "module": "os",
            "directory": str(sampler.scratch_directory),
            "variables": variables,
        }
        command = [*wrapper, str(installation.python), path, str(side_index * is_cliff)]
        request |= {"path": path, "text": self.script, "command": command}
        reply = sampler.send_request(side.build, request, sampler.get_timeout(side.series)).value
        values = re.findall(r"(?m)^jax \S+: (\S+) ", reply["stdout"]) if reply and not reply["status"] else []
        return float(values[-1]) if values else None

    def verify_change(self, expects_failure: bool) -> ReproducerResult:
        """Run the script on both sides. With `expects_failure`, the change is that the second side fails."""
        runs = zip(*[(self.run_script(0, []), self.run_script(1, [])) for _ in range(RUN_COUNT)], strict=True)
        old, new = (min((value for value in side if value is not None), default=None) for side in runs)
        if old is None or new is None:
            return ReproducerResult((old, new), expects_failure and old is not None)
        metric = self.sides[1].series.metric
        min_changed_value = max(old * metric.min_ratio, old + metric.min_absolute_change)
        return ReproducerResult((old, new), not expects_failure and new >= min_changed_value)
