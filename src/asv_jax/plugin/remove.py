"""`asv rm`."""

import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from asv_jax.errors import UserError
from asv_jax.plugin import result_files
from asv_jax.storage.records import ResultSet
from asv_jax.storage.run_file import get_benchmark_name
from asv_jax.storage.store import ResultStore
from asv_jax.system.machine_lock import acquire_machine_lock


def _get_params(store: ResultStore, result_set: ResultSet) -> dict[str, Any]:
    return result_files.get_asv_params(result_set, store.machines.get(result_set.machine, {}))


def _find_matching_keys(store: ResultStore, result_set: ResultSet, patterns: dict[str, str]) -> set[tuple[str, str]]:
    """Return the (build, benchmark) keys in `result_set` that match `patterns`."""
    params, spec = _get_params(store, result_set), patterns.get("commit_hash", "*")
    others = {key: value for key, value in patterns.items() if key not in ("benchmark", "commit_hash")}
    builds = set(result_set.releases)
    if spec != "*":
        builds = {release.label for release in store.load_catalogue().select_releases(spec)}
    if not all(key in params and fnmatchcase(params[key] or "", value) for key, value in others.items()):
        return set()
    return {
        (build, get_benchmark_name(name))
        for name, by_version in result_set.records.items()
        if fnmatchcase(get_benchmark_name(name), patterns.get("benchmark", "*"))
        for records in by_version.values()
        for build in builds & records.list_builds()
    }


def _parse_patterns(arguments: list[str], store: ResultStore) -> dict[str, str]:
    keys = {"benchmark", "commit_hash", "machine"}
    keys.update(key for result_set in store.result_sets.values() for key in _get_params(store, result_set))
    keys_by_lowercase = {key.lower(): key for key in keys}
    patterns: dict[str, str] = {}
    for pattern in arguments:
        raw_key, _, value = (part.strip() for part in pattern.partition("="))
        key = keys_by_lowercase.get(raw_key.lower())
        if not value or key in patterns:
            raise UserError(
                "Give each pattern once, as KEY=VALUE: commit_hash=v0.5.0, benchmark='loops.*' or machine=NAME."
            )
        if key is None:
            raise UserError(f"Results have no key {raw_key!r}, so nothing was removed. Use: {', '.join(sorted(keys))}.")
        patterns[key] = value
    return patterns


def remove_results(conf: Any, args: Any) -> None:
    store = ResultStore(Path(conf.results_dir))
    patterns = _parse_patterns(args.patterns, store)
    keys_to_remove = {
        result_set: keys
        for result_set in store.result_sets.values()
        if (keys := _find_matching_keys(store, result_set, patterns))
    }
    if not keys_to_remove:
        raise UserError(f"No result matches {' '.join(args.patterns)}. `asv show` lists what is recorded.")
    file_count = sum(len({build for build, _ in keys}) for keys in keys_to_remove.values())
    print(f"Removing {sum(map(len, keys_to_remove.values()))} benchmarks in {file_count} files")
    if not args.y:
        print("Perform operations [n]: ", end="", flush=True)
        if not sys.stdin.readline().strip().lower().startswith("y"):
            return
    with acquire_machine_lock():  # a run may be adding to one of the files
        for result_set, keys in keys_to_remove.items():
            store.remove_results(result_set, keys)
        remaining = ResultStore(store.directory)
        modified = [
            remaining.result_sets.get((old.machine, old.name), ResultSet(old.machine, old.environment))
            for old in keys_to_remove
        ]
        result_files.rebuild_result_files(remaining, modified)
