"""Compares two outputs element by element, allowing for rounding error and run-to-run variation."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asv_jax.system.redaction import redact_and_truncate

Array = NDArray[Any]

# A dtype's tolerance is the square root of its epsilon: a different summation order may cost half of its digits.
_MANTISSA_BITS = {"float64": 52, "complex128": 52, "float32": 23, "complex64": 23, "float16": 10, "bfloat16": 7}
MIN_MANTISSA_BITS = 3  # of the types with 8 bits or fewer
MAX_LISTED_DIFFERENCES = 3
MAX_QUOTED_LENGTH = 100  # characters
VARIATION_FACTOR = 10  # a value may differ by this many times its variation on one build


def get_relative_tolerance(dtype: str) -> float:
    return sqrt(2.0 ** -_MANTISSA_BITS.get(dtype, MIN_MANTISSA_BITS)) if re.match("b?float|complex", dtype) else 0.0


@dataclass(frozen=True)
class ValueGroup:
    """Values that are compared together: an array, or one column of a repeatedly printed line."""

    values: Array
    tolerance: Array | float  # relative
    absolute_tolerance: Array | float = 0.0
    # Absolute, for a small value among larger ones. It does not apply where perturbed runs show it well conditioned.
    cancellation_tolerance: Array | float = 0.0
    lines: Sequence[str] = field(default=(), repr=False)  # for printed values, the line of each
    is_byte_size: bool = False  # printed with a unit such as MiB
    is_diagnostic: bool = False  # a warning or a library's log message, which a build need not print


Output = dict[Any, ValueGroup]
Rerun = tuple[Output, Output]  # two outputs of one build


def parse_arrays(arrays: Mapping[str, Array]) -> Output:
    """Each key of `arrays` is an index, a dtype and a shape, as in "0 float32[3, 4]"."""
    output = {}
    for name, values in arrays.items():
        tolerance, absolute_tolerance = get_relative_tolerance(name.split(" ")[1].partition("[")[0]), 0.0
        # A value near zero may result from cancellation of larger ones.
        if tolerance and (magnitudes := np.abs(values[np.isfinite(values) & (values != 0)])).size:
            absolute_tolerance = tolerance * float(np.median(magnitudes))
        output[name] = ValueGroup(values, tolerance, cancellation_tolerance=absolute_tolerance)
    return output


def _compute_differences(a: Array, b: Array) -> Array:
    """Return the absolute differences: zero between two NaNs, and infinite between a NaN and anything else."""
    count = min(len(a), len(b))
    a, b = a[:count], b[:count]
    if a.dtype.kind in "biu":
        return np.asarray(np.where(a == b, 0.0, np.maximum(np.abs(a.astype(float) - b.astype(float)), 1)))
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.abs(a.astype(np.result_type(a, np.float32)) - b)
    is_equal = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.asarray(np.where(is_equal, 0, np.where(np.isnan(differences), np.inf, differences)))


def _compute_variation(name: Any, reruns: Iterable[Rerun], count: int) -> Array:
    variation = np.zeros(count)
    for first, other in reruns:
        if name in first and name in other:
            differences = _compute_differences(first[name].values, other[name].values)[:count]
            variation[: len(differences)] = np.maximum(variation[: len(differences)], differences)
    return variation


def _get_length(output: Output, name: Any) -> int:
    return len(output[name].values) if name in output else -1


def pair_reruns(*outputs_by_build: list[Output]) -> list[Rerun]:
    """Pair the first output of each build with each of its other outputs."""
    return [(first, other) for first, *others in outputs_by_build for other in others]


def _is_variable(name: Any, runs: list[Output]) -> bool:
    if any(_get_length(run, name) != _get_length(runs[0], name) for run in runs):
        return True
    return name in runs[0] and bool(_compute_variation(name, pair_reruns(runs), _get_length(runs[0], name)).any())


def find_common_variation(old: list[Output], new: list[Output]) -> list[Rerun]:
    """Return both builds' reruns, without groups that vary on only one of them, as uninitialised memory does.

    A constant zero may be a duration that is too short to print, so it does not count as constant.
    """
    constant = {
        name
        for runs in (old, new)
        for name, group in runs[0].items()
        if group.values.any() and not _is_variable(name, runs)
    }

    def drop_constant_groups(output: Output) -> Output:
        return {name: group for name, group in output.items() if name not in constant}

    return pair_reruns(list(map(drop_constant_groups, old)), list(map(drop_constant_groups, new)))


def _find_differing_indices(
    name: Any, old: ValueGroup, new: ValueGroup, reruns: list[Rerun], perturbed_runs: list[Rerun]
) -> Array:
    differences = _compute_differences(old.values, new.values)
    count = len(differences)
    if not differences.any():
        return np.zeros(0, int)

    def get_minimum(attribute: str) -> Array:
        pair = (np.broadcast_to(getattr(group, attribute), len(group.values))[:count] for group in (old, new))
        return np.asarray(np.minimum(*pair))

    magnitudes = np.nan_to_num(np.abs(old.values[:count].astype(np.result_type(old.values, np.float32))), posinf=0)
    relative = get_minimum("tolerance") * magnitudes
    variation = _compute_variation(name, [*reruns, *perturbed_runs], count)
    # The perturbation propagated to these values, and changed only their last digits.
    is_well_conditioned = (variation > 0) & (VARIATION_FACTOR * variation <= relative) & bool(perturbed_runs)
    cancellation = np.where(is_well_conditioned, 0, get_minimum("cancellation_tolerance"))
    allowed = relative + get_minimum("absolute_tolerance") + cancellation
    if old.lines:
        if _compute_variation(name, reruns, count).any():  # a timing, which may be equal in some lines
            return np.zeros(0, int)
        variation = np.maximum.accumulate(variation)  # accumulated rounding error persists in later lines
    elif not old.tolerance and np.count_nonzero(differences) <= VARIATION_FACTOR * np.count_nonzero(variation):
        return np.zeros(0, int)  # such as labels, of which rounding flips a different subset each time
    else:
        variation = np.where(is_well_conditioned, variation, np.maximum(variation, np.median(variation)))
    return np.flatnonzero(differences > allowed + VARIATION_FACTOR * variation)


def _quote_line(line: str) -> str:
    return f'"{redact_and_truncate(line, MAX_QUOTED_LENGTH)}"'


def _describe_value(name: str, old: ValueGroup, new: ValueGroup, indices: Array) -> str:
    first = int(indices[0])
    if old.lines:
        return f"it prints {_quote_line(old.lines[first])}, then {_quote_line(new.lines[first])}"
    others = f", and {len(indices) - 1:,} more differ" if indices[1:].size else ""
    return f"element {first} of {name.partition(' ')[2]} is {old.values[first]!s}, then {new.values[first]!s}{others}"


def _describe_structure(names: list[Any], old: Output, new: Output) -> str:
    def describe_output(output: Output) -> str:
        name = next((name for name in names if name in output), None)
        if name is None:
            return "nothing in its place" if output is new else "nothing"
        lines = output[name].lines
        return _quote_line(lines[0]) + f" in {len(lines)} lines" * (len(lines) > 1) if lines else name.partition(" ")[2]

    is_printed = any(group.lines for group in (*old.values(), *new.values()))
    return f"it {'prints' if is_printed else 'returns'} {describe_output(old)}, then {describe_output(new)}"


def _find_differences(old: Output, new: Output, reruns: list[Rerun], perturbed_runs: list[Rerun]) -> dict[Any, Array]:
    """Return the indices of the values that differ, for each group that both outputs have."""
    differences = {}
    for name in (name for name in old if name in new):
        # Where a diagnostic is printed more or less often, its lines do not correspond.
        if not old[name].is_diagnostic or _get_length(old, name) == _get_length(new, name):
            differences[name] = _find_differing_indices(name, old[name], new[name], reruns, perturbed_runs)
    return {name: indices for name, indices in differences.items() if indices.size}


def _find_resized(old: Output, new: Output, reruns: list[Rerun]) -> list[Any]:
    required = (name for name, group in {**old, **new}.items() if not group.is_diagnostic)
    resized = (name for name in required if _get_length(old, name) != _get_length(new, name))
    return [name for name in resized if all(_get_length(a, name) == _get_length(b, name) for a, b in reruns)]


def describe_difference(
    old: Output, new: Output, reruns: Iterable[Rerun] = (), perturbed_runs: Iterable[Rerun] = ()
) -> str:
    """Return a description, or "". `reruns` show run-to-run variation, and `perturbed_runs` the effect of rounding."""
    reruns, perturbed_runs = list(reruns), list(perturbed_runs)
    differences = _find_differences(old, new, reruns, perturbed_runs)
    # The groups of one printed line share one description.
    distinct = {old[name].lines[indices[0]] if old[name].lines else name: name for name, indices in differences.items()}
    names = list(distinct.values())
    listed = [_describe_value(name, old[name], new[name], differences[name]) for name in names[:MAX_LISTED_DIFFERENCES]]
    if listed:
        return "; ".join(listed) + (f"; and {len(names) - len(listed)} more" if names[len(listed) :] else "")
    resized = _find_resized(old, new, [*reruns, *perturbed_runs])
    return _describe_structure(resized, old, new) if resized else ""


def differs_in_small_values(old: Output, new: Output, reruns: list[Rerun]) -> bool:
    """Return whether a value changed by its own magnitude, which only perturbed runs can tell from cancellation."""
    strict = {name: replace(group, cancellation_tolerance=0.0) for name, group in old.items()}
    return bool(_find_differences(strict, new, reruns, []))


def differs_only_in_byte_sizes(old: Output, new: Output, reruns: list[Rerun]) -> bool:
    others = ({name: group for name, group in output.items() if not group.is_byte_size} for output in (old, new))
    return not describe_difference(next(others), next(others), reruns)


def _get_reference_values(reference: Output, name: Any) -> Array | None:
    """An array's name includes its dtype, which a float64 run changes, so arrays are matched by index."""
    if isinstance(name, str):
        name = next((other for other in reference if other.partition(" ")[0] == name.partition(" ")[0]), None)
    return reference[name].values if name in reference else None


def matches_reference(output: Output, other: Output, reference: Output, reruns: list[Rerun]) -> bool:
    """Return whether `output` agrees with `reference` wherever it differs from `other`."""
    for name, indices in _find_differences(output, other, reruns, []).items():
        group, values = output[name], _get_reference_values(reference, name)
        if values is None or len(values) != len(group.values):
            return False
        if np.intersect1d(indices, _find_differing_indices(name, group, replace(group, values=values), [], [])).size:
            return False
    resized = _find_resized(output, other, reruns)
    return all(_get_length(output, name) == _get_length(reference, name) for name in resized)
