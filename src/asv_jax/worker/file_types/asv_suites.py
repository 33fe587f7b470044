"""asv files and directories, discovered and measured like those in a tracker's `benchmarks/`."""

from __future__ import annotations

import itertools
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented

from asv_jax.worker import discovery, inspection, sampling
from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.job import CaseEntry, FileJob, create_case_entry

_METHODS = {"time": "time_run", "peakmemory": "peakmem_run"}


def _list_modules(directory: Path, prefix: str) -> list[str]:
    names = []
    for module in pkgutil.iter_modules([str(directory)]):
        names.append(prefix + module.name)
        names += _list_modules(directory / module.name, f"{prefix}{module.name}.") if module.ispkg else []
    return names


def _open_suite(job: FileJob) -> tuple[Path, str, list[str]]:
    """Make the suite importable. Return its root, the prefix of its module names, and the modules in `job.path`."""
    root = directory = job.path if job.path.is_dir() else job.path.parent
    while (root / "__init__.py").exists() and (root.parent / "__init__.py").exists():
        root = root.parent
    sys.path.append(str(Path.cwd()))  # the project under test, which asv would have installed
    prefix = ""
    if (root / "__init__.py").exists():
        update_sys_path(str(root))
        prefix = ".".join(directory.relative_to(root.parent).parts) + "."
    else:
        sys.path.insert(0, str(root))
    return root, prefix, _list_modules(directory, prefix) if job.path.is_dir() else [prefix + job.path.stem]


def _create_entries(job: FileJob, benchmark: dict[str, Any], module: str, module_label: str) -> list[CaseEntry]:
    metadata, entries = benchmark["asv_jax"], []
    title = ".".join(filter(None, [module_label, metadata["owner"], metadata["method"]]))
    method = "time_compile" if metadata["method"] == "time_compile" else _METHODS.get(benchmark["type"])
    for index, values in enumerate(itertools.product(*benchmark["params"])):
        params = {name: value.strip("'") for name, value in zip(benchmark["param_names"], values)}
        case_metadata = metadata["cases"][index] if "cases" in metadata else {}
        is_other_device = "cases" in metadata and params["device"] != job.device
        if case_metadata is None or case_metadata.get("large") or case_metadata.get("full_only") or is_other_device:
            continue
        origin = {"module": module, "owner": metadata["owner"], "methods": [metadata["method"]], "index": index}
        entries.append(
            create_case_entry(
                "Benchmark",
                f"{title}({', '.join(values)})" if values else title,
                params=params,
                origin=origin,
                method=method or f"track_{metadata['method'].partition('_')[2]}",
                judging={key: benchmark[key] for key in ("unit", "rule", "higher_is_better") if key in benchmark},
            )
        )
    return entries


def discover_cases(job: FileJob) -> list[CaseEntry]:
    """Report a module that cannot be imported as one failing case, and continue with the others."""
    root, prefix, modules = _open_suite(job)
    entries = []
    for module in modules:
        module_label = module.removeprefix(prefix) if job.path.is_dir() else ""
        try:
            for benchmark in discovery.discover_benchmarks(str(root), module, check=False):
                entries += _create_entries(job, benchmark, module, module_label)
        except Exception:
            if len(modules) == 1:
                raise
            entries.append(
                create_case_entry("Benchmark", module_label, origin={"module": module}, method="time_run", judging={})
            )
    return entries


def run_cases(job: FileJob, collector: Collector) -> None:
    (entry,) = job.cases
    _open_suite(job)
    if "owner" not in entry["origin"]:
        __import__(entry["origin"]["module"])
        raise SkipNotImplemented("this module could not be imported when the benchmarks were listed")
    case = sampling.load_case({**entry["origin"], "directory": job.directory})
    if case.workload or case.benchmark.setup_cache_key is not None:
        os.chdir(job.directory)  # as in asv, `setup_cache` writes its files to a directory of their own
        if not Path("prepared").exists():
            sampling.prepare_case(case)
            Path("prepared").touch()
    if job.inspector:
        call = inspection.create_warm_call(case)
        with collector.measure_once(entry["key"]):
            call()
    else:
        (value,) = sampling.sample_case(case, quick=False, check=True, cache=None, may_wait=job.may_wait)[
            "values"
        ].values()
        collector.values[entry["key"]] = {entry["method"]: value}
