"""The host's handle on a worker: starts it, exchanges messages with it, and kills it with all its descendants."""

import importlib.util
import json
import os
import secrets
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from asv_jax.builds.base import OVERRIDDEN_VARIABLE_PREFIXES, BuildUnavailableError, Installation
from asv_jax.system.redaction import redact_text
from asv_jax.worker import build_check
from asv_jax.worker.messages import Message, MessageStream

WORKER_PACKAGES = ("asv_jax", "asv_runner", "pympler")
STARTUP_DIRECTORY = Path(build_check.__file__).with_name("startup")
WORKER_VARIABLE = "ASV_JAX_WORKER"  # marks the processes below one worker
START_TIMEOUT_SECONDS = 300  # importing JAX from a cold network file system is slow
MAX_OUTPUT_BYTES = 20_000  # of what a process prints, the end that is kept
NEEDS_SPAWN_VALUE = {"needs_spawn": True}  # a task's value if its module must be imported before JAX


def read_tail(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - MAX_OUTPUT_BYTES))
        return stream.read().decode(errors="replace")
    return ""


def _copy_worker_packages(scratch: Path) -> Path:
    """Return a directory with only the host packages that workers import, so that all releases use the same ones."""
    directory = scratch / "lent"
    if not directory.exists():
        # Copies, so that workers can keep bytecode for their own Python beside them. That is a fifth of a start.
        ignore = shutil.ignore_patterns("__pycache__", "reporting", "starter_files", "templates", "static")
        for name in WORKER_PACKAGES:
            spec = importlib.util.find_spec(name)
            if spec and spec.origin:
                shutil.copytree(
                    Path(spec.origin).parent, directory / name, ignore=ignore, copy_function=shutil.copyfile
                )
    return directory


class WorkerProcess:
    def __init__(
        self, installation: Installation, suite: Path, scratch: Path, variables: dict[str, str], fork: bool
    ) -> None:
        self.installation, self.suite, self.scratch, self.fork = installation, suite, scratch, fork
        paths = [
            str(STARTUP_DIRECTORY),
            str(_copy_worker_packages(scratch)),
            installation.overlay_directory,
            installation.python_path,
        ]
        paths += [os.environ.get("ASV_PYTHONPATH", ""), variables.get("ASV_JAX_PYTHONPATH", "")]
        build = {"python": str(installation.python), "modules": installation.module_directories}
        self._environ = {
            **{name: value for name, value in os.environ.items() if not name.startswith(OVERRIDDEN_VARIABLE_PREFIXES)},
            "ASV": "true",
            "ASV_CONF_DIR": str(Path.cwd()),
            "ASV_JAX_SCRATCH": str(scratch),
            build_check.BUILD_VARIABLE: json.dumps(build),
            WORKER_VARIABLE: secrets.token_hex(8),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **installation.library_path_variables,
            **variables,
        }
        self._environ["PATH"] = os.pathsep.join([str(installation.python.parent), *os.get_exec_path(self._environ)])
        self._process: subprocess.Popen[bytes] | None = None
        self._stream: MessageStream | None = None
        self._ready = False
        self._memory_bytes: int | None = None  # as of the module entered last
        self._module: str | None = None
        self._entering: str | None = None
        self._unforkable: set[str] = set()  # modules that each task imports for itself
        self._spawned: set[str] = set()  # modules that must be imported before JAX
        self._forking = fork
        self._stderr_path = scratch / f"server-{self._environ[WORKER_VARIABLE]}"

    @property
    def is_running(self) -> bool:
        return self._ready

    def get_memory_bytes(self) -> int:
        """Return the memory of this build's servers. They share nearly all of it, so this is their maximum."""
        if self._process and self._memory_bytes is None:
            with suppress(psutil.Error):
                server = psutil.Process(self._process.pid)
                sizes = [process.memory_info() for process in (server, *server.children())]
                self._memory_bytes = max(size.rss - getattr(size, "shared", 0) for size in sizes)
        return self._memory_bytes or 0

    def start(self) -> None:
        """Return without waiting, so that several workers can import JAX concurrently."""
        if self._process is not None:
            return
        with self._stderr_path.open("wb") as stderr:
            self._process = subprocess.Popen(
                [self.installation.python, "-m", "asv_jax.worker", self.suite, "fork" if self._forking else "spawn"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=self._environ,
                cwd=self.scratch,
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._stream = MessageStream(self._process.stdout.fileno(), self._process.stdin.fileno())

    def wait_until_ready(self) -> None:
        self.start()
        if not self._ready and not self._skip_banner():
            self.stop()
            lines = [line.strip() for line in read_tail(self._stderr_path).strip().splitlines()]
            location = [line for line in lines if line.startswith('File "')][-1:]
            error_text = ": ".join([*location, *lines[-1:]]) or "it was killed"
            hint = " If its environment is damaged, `asv-jax prune` makes the next run rebuild it."
            message = f"JAX {self.installation.packages['jax']} does not start: {redact_text(error_text)}."
            raise BuildUnavailableError(message + ("" if self.installation.overlay_directory else hint))
        self._ready = True

    def _skip_banner(self) -> bool:
        """Return whether the worker is ready. A wrapper script or a site hook can print before it says so."""
        assert self._stream
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        with suppress(EOFError):
            while self._wait_for_data(deadline):
                if b'{"ready": true}' in self._stream.read_lines():
                    return True
        return False

    def _find_processes(self) -> set[psutil.Process]:
        """Return the processes below the server. One that has left its tree still has its environment."""
        assert self._process
        found = set()
        with suppress(psutil.Error):
            found.update(psutil.Process(self._process.pid).children(recursive=True))
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(WORKER_VARIABLE) == self._environ[WORKER_VARIABLE]:
                    found.add(process)
        return found

    def stop(self) -> None:
        if self._process is not None:
            for process in self._find_processes():
                with suppress(psutil.Error):
                    process.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), self._process:
                pass
        self._process, self._stream, self._ready, self._module = None, None, False, None

    def fileno(self) -> int:
        assert self._stream
        return self._stream.fileno()

    def _wait_for_data(self, deadline: float) -> bool:
        return bool(select.select([self], [], [], max(deadline - time.monotonic(), 0))[0])

    def send_message(self, message: Message) -> None:
        assert self._stream
        with suppress(BrokenPipeError):  # the next read reports it
            self._stream.send(message)

    def read_messages(self) -> list[Message]:
        assert self._stream
        try:
            return list(map(json.loads, self._stream.read_lines()))
        except EOFError:
            return [{"lost": True}]

    def _receive_message(self, timeout_seconds: float) -> Message:
        deadline = time.monotonic() + timeout_seconds
        while self._wait_for_data(deadline):
            if messages := self.read_messages():
                return messages[0]
        return {"late": True}

    def _leave_module(self) -> None:
        self.send_message({"leave": True})
        if "entered" not in self._receive_message(START_TIMEOUT_SECONDS):
            self.stop()
        self._module = None

    def begin_entering(self, module: str) -> None:
        """Import `module` once for all its tasks. This does not wait, so several workers can import concurrently."""
        if self._forking != (self.fork and module not in self._spawned):
            self.stop()
            self._forking = not self._forking
        if self._module not in (None, module):
            self._leave_module()
        self.wait_until_ready()
        self._entering = module if self._module is None and self._forking and module not in self._unforkable else None
        if self._entering:
            self.send_message({"enter": module})

    def finish_entering(self, timeout_seconds: float) -> Message | None:
        """Return a message only if the import timed out or was killed."""
        if not self._entering:
            return None
        message = self._receive_message(timeout_seconds)
        if "entered" not in message:
            return message
        if message["entered"]:
            self._module, self._memory_bytes = self._entering, None
        else:
            self._unforkable.add(self._entering)
        return None

    def finish_task(self, module: str, last_message: Message) -> None:
        """Call this once all its tasks have ended. After a timeout or an interruption, processes may be left."""
        if last_message.get("value") == NEEDS_SPAWN_VALUE:
            self._spawned.add(module)
        if not last_message.keys() & {"value", "error", "status"} or not self._forking:
            self.stop()
