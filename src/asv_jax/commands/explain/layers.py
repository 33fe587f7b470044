"""Compares two programs at one layer (jaxpr, StableHLO or optimised HLO), ignoring names and metadata."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass

from asv_jax.system.credentials import redact_credentials
from asv_jax.system.redaction import redact_paths

LAYERS = ("jaxpr", "StableHLO", "optimised HLO")
# A diff's cost grows faster than its input, and nobody reads one this long.
MAX_DIFF_LINE_COUNT = 5000
_IGNORED_PATTERNS = {
    "jaxpr": [],
    "StableHLO": [
        r"(?m)^(module|#loc).*$",
        r" ?loc\(.*\)",
        r' ?\{((jax\.\w+|mhlo\.(layout_mode|memory_kind)|mhlo\.sharding(?= = "\{replicated)) = "[^"]*"(, )?)+\}',
    ],
    "optimised HLO": [
        r"(?m)^HloModule.*$",
        r"(?m)^(FileNames|FunctionNames|FileLocations|StackFrames|\d+ [\"{].*)$",
        r', (metadata|frontend_attributes)=\{(?:"(?:\\.|[^"\\])*"|[^}"])*\}',
        r"(?m)(?<=^\}) // .*$",
        r"/\*index=\d+\*/",
        r"(?m) \(.*\) -> .*(?= \{$)",
        r"[a-z]\w*\[[\d,]*\](\{[\d,]*\})? (?=%)",  # an operand's type, which some releases repeat
    ],
}
_SOURCE_DIRECTORY_PATTERN = r'(?<![\w.])(/[^/"\n]+)+/(?=[^\s/"]+\.py\b)'  # a custom call can say where it was written
# Such as the format of `jax.debug.print`, and not a constant's data.
_STRING_PATTERN = re.compile(r'(?<!dense<)"[^"\n]*"')
_ADDRESS_PATTERN = r"\b\d{8,}\b(?=[\">)])"  # of a Python callback, as a constant or as its call's configuration
_NAME_PATTERNS = {
    "jaxpr": r"(?!)",
    "StableHLO": r"[%@](?!\w+_ffi|lapack|blas|cu)[\w.]+",
    "optimised HLO": r"%[\w.-]+",
}
_OPERATION_PATTERNS = {
    "jaxpr": r"= (\S+)\(",
    "StableHLO": r"\b(?:stablehlo|chlo|sdy)\.([a-z_]+)",
    "optimised HLO": r"(?m)= .*? ([a-z][\w-]*)\(",
}


def _add_sigils(text: str) -> str:
    """Some releases write HLO names with no % before them."""
    defined = set(re.findall(r"(?m)^\s*(?:ROOT |ENTRY )?([A-Za-z_][\w.-]*)(?: = | \{$)", text))

    def add_sigil(match: re.Match[str]) -> str:
        return f"%{match[0]}" if match[0] in defined else match[0]

    return re.sub(r"(?<![%\w.-])[A-Za-z_][\w.-]*(?![\w.(\[=-])", add_sigil, text)


def normalise_program(layer: str, text: str, *, numbered: bool) -> list[str]:
    """Number names in order of appearance if `numbered`. Otherwise replace each with `_`, for a shorter diff."""
    for pattern in (*_IGNORED_PATTERNS[layer], _SOURCE_DIRECTORY_PATTERN):
        text = re.sub(pattern, "", text)
    if "callback" in text:
        text = re.sub(_ADDRESS_PATTERN, "address", text)
    if layer == "optimised HLO":
        text = _add_sigils(text)
    text = _STRING_PATTERN.sub(lambda string: redact_paths(redact_credentials(string[0])), text)
    numbers: dict[str, int] = {}

    def replace_name(name: re.Match[str]) -> str:
        return name[0][0] + (str(numbers.setdefault(name[0], len(numbers))) if numbered else "_")

    return [line.rstrip() for line in re.sub(_NAME_PATTERNS[layer], replace_name, text).splitlines() if line.strip()]


@dataclass(frozen=True)
class LayerChange:
    layer: str
    is_captured: bool
    is_change: bool
    diff: list[str]
    operations: dict[str, tuple[int, int]]  # counts that differ, before and after


def compare_layer(layer: str, old: str, new: str, *, titles: tuple[str, str] = ("before", "after")) -> LayerChange:
    numbered_lines = [normalise_program(layer, text, numbered=True) for text in (old, new)]
    anonymous_lines = [normalise_program(layer, text, numbered=False) for text in (old, new)]
    old_lines, new_lines = numbered_lines if anonymous_lines[0] == anonymous_lines[1] else anonymous_lines
    old_lines, new_lines = old_lines[:MAX_DIFF_LINE_COUNT], new_lines[:MAX_DIFF_LINE_COUNT]
    diff = list(difflib.unified_diff(old_lines, new_lines, *titles, lineterm="", n=2))
    before, after = (Counter(re.findall(_OPERATION_PATTERNS[layer], "\n".join(lines))) for lines in anonymous_lines)
    operations = {name: (before[name], after[name]) for name in sorted(before | after) if before[name] != after[name]}
    return LayerChange(layer, bool(old and new), numbered_lines[0] != numbered_lines[1], diff, operations)
