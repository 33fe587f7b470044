"""Parses printed text into values, so that it can be compared like arrays.

Lines that differ only in their values are grouped, so that an added or removed line does not misalign later ones.
"""

import re
import zlib
from collections.abc import Iterator

import numpy as np

from asv_jax.analysis.output_comparison import Array, Output, ValueGroup, get_relative_tolerance
from asv_jax.worker.file_types.diagnostics import DIAGNOSTIC_MARKER

TOLERANCE = get_relative_tolerance("float32")  # printed values have no dtype, and this is JAX's default
CANCELLATION_TOLERANCE = 1e-6  # the rounding error left when float32 values of about 1 cancel
MAX_LAST_DIGIT_FRACTION = 0.01  # rounding may change a last digit that is at most this fraction of the value
MAX_JOINED_LINE_COUNT = 1000

_NUMBER = r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_VALUE = re.compile(rf"(?P<number>{_NUMBER}|(?i:[-+]?\b(?:nan|inf)\b))|\b(?:True|False|[A-Za-z_]+\d\w*)\b")
# Text that depends on the installation and not on the result.
_MASKS = [
    (r"\x1b\[[\d;]*[A-Za-z]|\0", ""),
    (r"\bnp\.[a-z]+\d+\(([^()]*)\)|\bnp\.(True|False)_", r"\1\2"),  # NumPy 2's way to show a scalar
    (r",\s+weak_type=True", ""),
    (r"(?<![\d.])\d+\.\d+\.\d+[\w.+-]*", "<version>"),
    (r"\bTFRT_CPU_\d+|\b\w+Device\(id=\d+[^()]*\)|\b(?:cpu|cuda|gpu|tpu):\d+", "<device>"),
    (r"<class '(?:jax|numpy)[\w.]*'>", "<class>"),
    (r"\b0x[0-9a-f]{6,}|(?<![\w)\]])(?:/[\w.@+-]+){2,}", "<place>"),
    (r"\b[IWEF]\d{4} [\d:.]+ +\d+ ", "<time> "),  # absl's prefix, which ends with a thread's id
    (r"\b\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?|(?<![\w:\[])\d\d:\d\d:\d\d(?:[.,]\d+)?", "<time>"),
    (r"\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+\w*/\w+", "[<time>"),  # tqdm's elapsed time and rate
]
_IGNORED_LINE = re.compile(
    r"^(?:CPU times|Wall time|Compiler +|Parser +|device info|process_count|platform|jax\.devices.*?):"  # IPython, JAX
    r"|per loop \(mean|^The slowest run took"
    # Programs: a jaxpr, HLO and MLIR.
    r"|\{ lambda|^HloModule|= \(?(?:[cfsu]\d+|bf16|pred)\[[\d,]*\].*? [a-z][\w-]*\(|[:(] ?tensor<"
)
_BYTE_UNIT = re.compile("[kKMGT]i?B|bytes")
# In a line with one of these words, a value near zero is a residual that consists of rounding error.
_RESIDUAL = re.compile(r"(?i)resid|err|diff|delta|deviation|discrepancy|mismatch|drift")


def split_lines(text: str) -> list[str]:
    """Return the lines as a terminal leaves them: a progress bar overwrites itself after a carriage return."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]


def _iterate_logical_lines(text: str) -> Iterator[str]:
    """Join the lines of a multi-line array or program, since its line breaks depend on its values."""
    pending: list[str] = []
    depth = 0
    lines = [line.strip(" \t") for line in text.split("\n") if line.strip()]
    # A diagnostic may come in the middle of an array, and may leave a bracket open.
    yield from (line for line in lines if DIAGNOSTIC_MARKER in line)
    for line in (line for line in lines if DIAGNOSTIC_MARKER not in line):
        pending.append(line)
        depth += sum(map(line.count, "[({")) - sum(map(line.count, "])}"))
        if depth <= 0 or len(pending) >= MAX_JOINED_LINE_COUNT:
            yield " ".join(pending)
            pending, depth = [], 0
    yield from pending


def _parse_token(token: re.Match[str]) -> tuple[float, float, float]:
    """Return the value and its relative and absolute tolerances. The value of a word is its checksum."""
    if not token["number"]:
        return zlib.crc32(token[0].encode()), 0, 0
    value, (digits, _, exponent) = float(token[0]), token[0].lower().partition("e")
    if "." not in digits and not exponent:
        return value, 0, 0
    last_digit_unit = float(f"1e{int(exponent[:9] or 0) - len(digits.partition('.')[2])}")
    return value, TOLERANCE, 1.01 * last_digit_unit if last_digit_unit <= MAX_LAST_DIGIT_FRACTION * abs(value) else 0


def _compute_cancellation_tolerance(line: str, row: Array) -> float:
    """In a printed array, a value near zero may result from cancellation of values as large as the others."""
    floats = np.abs(row[:, 0][(row[:, 1] > 0) & np.isfinite(row[:, 0])])
    return CANCELLATION_TOLERANCE * float(floats.max(initial=0)) if "[" in line else 0.0


def parse_text(text: str) -> Output:
    text = "\n".join(split_lines(text))
    for pattern, mask in _MASKS:
        text = re.sub(pattern, mask, text)
    lines_by_template: dict[str, list[str]] = {}
    for line in _iterate_logical_lines(text):
        if not _IGNORED_LINE.search(line):
            lines_by_template.setdefault(re.sub(r"[ \t]", "", _VALUE.sub("\0", line)), []).append(line)
    output: Output = {}
    for template, lines in lines_by_template.items():
        table = np.array([list(map(_parse_token, _VALUE.finditer(line))) or [(0, 0, 0)] for line in lines], float)
        cancellation = np.array(list(map(_compute_cancellation_tolerance, lines, table)))
        residual = CANCELLATION_TOLERANCE if _RESIDUAL.search(lines[0]) else 0.0
        display_lines = [line.replace(DIAGNOSTIC_MARKER, "") for line in lines]
        is_diagnostic = DIAGNOSTIC_MARKER in template
        for column in range(table.shape[1]):
            values, tolerance, absolute_tolerance = table[:, column].T
            is_float = tolerance > 0
            is_byte_size = any(map(_BYTE_UNIT.match, template.split("\0")[column + 1 : column + 2]))
            tolerances = tolerance, absolute_tolerance + residual * is_float, cancellation * is_float
            output[template, column] = ValueGroup(values, *tolerances, display_lines, is_byte_size, is_diagnostic)
    return output
