"""Transformations of the lines of a finished run."""

from itertools import compress

from asv_jax.storage.run_file import COLUMN_DEFAULTS, Line, get_benchmark_name, get_column


def _merge_lines(first: Line, second: Line) -> Line:
    merged = first | {key: first[key] + second[key] for key in ("rounds", "builds")}
    merged["values"] = {name: cells + second["values"][name] for name, cells in first["values"].items()}
    for key in COLUMN_DEFAULTS:
        if key in first or key in second:
            merged[key] = get_column(first, key) + get_column(second, key)
    return merged


def _can_merge(line: Line, earlier: Line) -> bool:
    return line["values"].keys() == earlier["values"].keys() and line.get("device") == earlier.get("device")


def join_lines(lines: list[Line]) -> list[Line]:
    """Merge the successive rounds of each case into one line, since a short line is mostly series names."""
    output_lines: list[Line] = []
    last_indices: dict[str, int] = {}  # for each series, the index in `output_lines` of its last line
    for line in lines:
        names = line.get("values", {})
        index = max((last_indices.get(name, -1) for name in names), default=-1)
        if index >= 0 and _can_merge(line, output_lines[index]):
            output_lines[index] = _merge_lines(output_lines[index], line)
        else:
            last_indices |= dict.fromkeys(names, len(output_lines))
            output_lines.append(line)
    return output_lines


def remove_from_line(line: Line, keys_to_remove: set[tuple[str, str]]) -> list[Line]:
    """Return the lines that remain of `line` without the (build, benchmark) pairs in `keys_to_remove`."""
    if "values" in line:
        values = {
            name: [
                None if (build, get_benchmark_name(name)) in keys_to_remove else cell
                for build, cell in zip(line["builds"], cells, strict=True)
            ]
            for name, cells in line["values"].items()
        }
        values = {name: cells for name, cells in values.items() if any(cell is not None for cell in cells)}
        mask = [any(cell is not None for cell in row) for row in zip(*values.values(), strict=True)]
        columns = {key: list(compress(cells, mask)) for key, cells in line.items() if isinstance(cells, list)}
        values = {name: list(compress(cells, mask)) for name, cells in values.items()}
        return [{**line, **columns, "values": values}] if values else []
    if "suspect" in line:
        benchmark = get_benchmark_name(line["suspect"])
        return [] if any((build, benchmark) in keys_to_remove for build in line["builds"]) else [line]
    if "profile" in line:
        return [] if (line["build"], line["profile"]) in keys_to_remove else [line]
    for key in line.keys() & {"finished", "left_out"}:
        names_by_builds: dict[tuple[str, ...], list[str]] = {}
        for name in line[key]:
            builds = tuple(build for build in line["builds"] if (build, get_benchmark_name(name)) not in keys_to_remove)
            names_by_builds.setdefault(builds, []).append(name)
        return [{**line, key: names, "builds": builds} for builds, names in names_by_builds.items() if builds]
    return [line]


def prune_lines(lines: list[Line]) -> list[Line]:
    """Return `lines` without unreferenced builds and versions, or an empty list if no build is referenced."""
    builds = {build for line in lines for build in line.get("builds", [])}
    names = [name for line in lines for key in ("values", "finished", "left_out") for name in line.get(key, [])]
    names += [line["suspect"] for line in lines if "suspect" in line]
    benchmarks = set(map(get_benchmark_name, names))
    builds |= {line["build"] for line in lines if "profile" in line}
    output_lines = []
    for line in lines:
        if "versions" in line:
            versions = {name: version for name, version in line["versions"].items() if name in benchmarks}
            line = {**line, "versions": versions}
        if line.get("versions") != {} and ("install" not in line or line["build"] in builds):
            output_lines.append(line)
    return output_lines if builds else []
