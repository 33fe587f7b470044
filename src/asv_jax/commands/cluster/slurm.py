"""Submits jobs through submitit, and watches them with squeue, since not every cluster has sacct."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from asv_jax.errors import UserError
from asv_jax.system.redaction import redact_urls_and_credentials

MAX_SQUEUE_ATTEMPTS = 20
# sbatch lets these variables override a script's own settings. Most are named after the setting, and these are not.
VARIABLE_SUFFIXES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "cpu_freq": "CPU_FREQ_REQ", "switches": "REQ_SWITCH"}
RESERVED_VARIABLE_SUFFIXES = ("JOB_NAME", "TIMELIMIT", "ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "WAIT")


@dataclass(frozen=True)
class Resources:
    partition: str | None
    account: str | None
    gpus: int
    time: str
    exclusive: bool
    sbatch: list[str]

    def parse_time_limit(self) -> int:
        """Return `time` in minutes. Its formats are sbatch's: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time.strip()):
            raise UserError(f"--time {self.time} is not a time limit. Give minutes, or H:M:S, or D-H.")
        days, _, clock = self.time.strip().rpartition("-")
        parts = [int(part) for part in clock.split(":")]
        hours, minutes, seconds = [*([] if days or len(parts) == 3 else [0]), *parts, 0, 0][:3]
        return int(days or 0) * 1440 + hours * 60 + minutes + -(-seconds // 60)

    def get_sbatch_settings(self) -> dict[str, str | bool]:
        settings: dict[str, str | bool] = {"exclusive": True} if self.exclusive else {}
        candidates = {"partition": self.partition, "account": self.account, "gres": self.gpus and f"gpu:{self.gpus}"}
        settings |= {key: value for key, value in candidates.items() if value}
        for text in self.sbatch:
            key, _, value = text.strip().lstrip("-").partition("=")
            if not re.fullmatch(r"[a-z][a-z_-]*", key.lower()) or "\n" in value:
                raise UserError(f"--sbatch {text!r} is not a setting. Write it like --sbatch constraint=a100.")
            settings[key.lower()] = value or True
        return settings

    def list_conflicting_variables(self) -> list[str]:
        """Return the environment variables that would override these settings."""
        keys = [key.replace("-", "_") for key in self.get_sbatch_settings()]
        names = [*RESERVED_VARIABLE_SUFFIXES, *(VARIABLE_SUFFIXES.get(key, key.upper()) for key in keys)]
        return [*(f"SBATCH_{name}" for name in names), *(["SLURM_CLUSTERS"] if "clusters" in keys else [])]

    def get_clusters(self) -> str:
        """Return the clusters that sbatch submits to, or "" for the local one."""
        default = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS", "")
        return str(self.get_sbatch_settings().get("clusters", default))


@contextmanager
def _unset_variables(variables: list[str]) -> Iterator[None]:
    """submitit has no other way to change sbatch's environment."""
    removed = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(removed)


def require_slurm() -> None:
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise UserError(
            "Slurm was not found: there is no sbatch on the PATH. To measure on this machine, use `asv run`."
        )


def submit_jobs(name: str, tasks: Sequence[Callable[[], None]], resources: Resources, log_directory: Path) -> list[str]:
    import submitit

    executor = submitit.SlurmExecutor(log_directory)
    # Without srun a job keeps every core of its node, and so the node's machine name.
    executor.update_parameters(
        job_name=name,
        time=resources.parse_time_limit(),
        use_srun=False,
        additional_parameters=resources.get_sbatch_settings(),
    )
    try:
        with _unset_variables(resources.list_conflicting_variables()):
            return [job.job_id for job in executor.submit_array(list(tasks))]
    except submitit.core.utils.FailedJobError as error:
        reason = redact_urls_and_credentials(" ".join(str(error).split()))[-400:]
        raise UserError(f"Slurm refused the jobs: {reason} Check the options given.") from None


def list_queued_jobs(name: str, resources: Resources) -> dict[str, str]:
    """Return the state by id of this user's unfinished jobs called `name`, in hidden partitions too."""
    command = ["squeue", "--all", "--noheader", "--array", f"--user={os.getuid()}", f"--name={name}", "--format=%i %T"]
    command += [f"--clusters={resources.get_clusters()}"] if resources.get_clusters() else []
    # A user's own defaults for squeue can hide jobs, or show those that have ended.
    environ = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    for _ in range(MAX_SQUEUE_ATTEMPTS):
        process = subprocess.run(command, capture_output=True, text=True, env=environ)
        if process.returncode == 0:  # with --clusters, a line names each cluster
            return dict(re.findall(r"(?m)^(\d\S*) (\S+)$", process.stdout))
        time.sleep(3)
    raise UserError(
        f"squeue keeps failing: {process.stderr.strip()} The jobs go on. Run this command again to collect them."
    )
