"""`python run_in_view.py MODE SCRATCH FILE SHARED CODE...` runs each CODE in a fresh view of FILE's project.

It is a program so that a test can start it as another user. It exits with 77 if the system lacks MODE.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from asv_jax.suites import sandbox
from asv_jax.worker import view

mode, scratch_directory, file, shared_path, *programs = sys.argv[1:]
is_rootless, is_in_memory = os.geteuid() != 0 or "rootless" in mode, "in memory" in mode
sandbox.OVERLAY_MODES = [sandbox.OverlayMode(is_rootless, is_in_memory)] if "overlay" in mode else []
if mode == "copy":
    sandbox.can_deny_writes = lambda scratch_directory: False
project_sandbox = sandbox.Sandbox(Path(file), [Path(shared_path)] if shared_path else [], Path(scratch_directory))
if ("overlay" in mode and not project_sandbox.overlay_mode) or (
    "write denial" in mode and not project_sandbox.denies_writes
):
    sys.exit(77)
for code in programs:
    with project_sandbox.create_view() as fresh_view:
        variables = os.environ | {"PYTHONPATH": project_sandbox.python_path, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, *(["-c", code] if code else [project_sandbox.file])]
        subprocess.run(command, preexec_fn=partial(view.enter_view, fresh_view), env=variables, check=True)
