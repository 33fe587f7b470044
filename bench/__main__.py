import importlib
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from bench.harness import PAIR, install_releases, run_background_load

LOAD_SUFFIX = "+load"  # runs a part beside a process that uses a core half the time
MEASURING_PARTS = {
    "speed": ("speed", "measure_speed"),
    "first": ("first_use", "measure_first_commands"),
    "planted": ("verdicts", "measure_detection_rate"),
    "unchanged": ("verdicts", "measure_false_positive_rate"),
    "agreement": ("agreement", "measure_agreement"),
    "plain": ("tracking", "compare_with_plain_interpreters"),
    "track": ("tracking", "measure_speed"),
}
PARTS = {
    **MEASURING_PARTS,
    **{name + LOAD_SUFFIX: function for name, function in MEASURING_PARTS.items()},
    "simulated": ("simulated", "measure_error_rates"),
    "history": ("history", "measure_commands"),
    "runs": ("many_runs", "measure_scaling"),
    "record": ("audit", "audit_record"),
    "again": ("audit", "remeasure_record"),
    "growth": ("audit", "measure_growth"),
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"There is no part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
install_releases(" ".join(PAIR))
targets_met = []
output_directory = os.environ.get("BENCH_FOLDER")  # keeps the results, to debug a missed target
with nullcontext(output_directory) if output_directory else tempfile.TemporaryDirectory() as scratch_directory:
    for part in sys.argv[1:] or PARTS:
        module, function = PARTS[part]
        print(f"[{part}]", flush=True)
        with run_background_load() if part.endswith(LOAD_SUFFIX) else nullcontext():
            measure_part = getattr(importlib.import_module(f"bench.{module}"), function)
            targets_met += measure_part(Path(scratch_directory, part).resolve())
sys.exit(not all(targets_met))
