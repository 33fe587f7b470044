"""The source code that a workload depends on, and the version hash of that code.

A workload's source is its own definition, every top-level statement that it references transitively in its module and
in local modules, and statements with side effects on import. The version is a hash of their syntax trees, so it ignores
comments, docstrings and layout. It also ignores the class's other benchmark methods.
"""

from __future__ import annotations

import ast
import copy
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

HASH_SCHEME = 1  # part of every stored version, so it can never change
# Class attributes that select or describe cases. A change to one leaves recorded cases comparable.
METADATA_ATTRIBUTES = {
    "timeout",
    "cliffs",
    "large",
    "full_only",
    "headline",
    "stands_for",
    "exists",
    "memory_needed",
    "tolerance",
    "pretty_name",
}
_BENCHMARK = re.compile("(time|timeraw|mem|peakmem|track)_|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_]")
_REGISTER = re.compile("def(?!ault)|register$")
# Code can hardly sleep, wait or read a clock without one of these modules, or IPython's `%time`.
_WAITING_CODE = re.compile(
    r"\b(import|from) .*\b(time|timeit|datetime|sched|signal|asyncio|threading|concurrent|multiprocessing|subprocess"
    r"|queue|select|selectors|socket)\b|%time\b"
)
NameFinder = Callable[[ast.stmt], set[str]]
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@cache
def parse_statements(path: Path) -> list[ast.stmt]:
    return [node for node in ast.parse(path.read_bytes(), str(path)).body if not _is_docstring(node)]


@cache
def _parse_without_other_benchmarks(path: Path, method: str) -> list[ast.stmt]:
    """Return the statements of `path`, without the benchmark methods other than `method` that no code calls."""
    statements = copy.deepcopy(parse_statements(path))
    used = {part.attr for node in statements for part in ast.walk(node) if isinstance(part, ast.Attribute)}

    def is_other_benchmark(item: ast.stmt) -> bool:
        names = find_bound_names(item)
        if isinstance(item, ast.Assign):  # as in `time_b.params = [...]`
            names = {_get_root_name(target) for target in item.targets}
        return bool(names) and all(_BENCHMARK.match(name) and name != method and name not in used for name in names)

    for node in statements:
        if isinstance(node, ast.ClassDef):
            used_names = {
                part.id
                for item in node.body
                if not is_other_benchmark(item)
                for part in ast.walk(item)
                if isinstance(part, ast.Name)
            }
            node.body = [
                item for item in node.body if not is_other_benchmark(item) or find_bound_names(item) & used_names
            ]
    return statements


def _get_root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def find_extended_names(node: ast.stmt) -> set[str]:
    """Return the objects that `node` registers itself with, such as `f` for `@f.defjvp` and `@f.register`."""
    parts = (part for decorator in getattr(node, "decorator_list", []) for part in ast.walk(decorator))
    return {_get_root_name(part) for part in parts if isinstance(part, ast.Attribute) and _REGISTER.match(part.attr)}


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def find_bound_names(node: ast.stmt) -> set[str]:
    """Return the names that `node` defines, or an empty set if it may have other effects."""
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return {(alias.asname or alias.name).split(".")[0] for alias in node.names} - {"*"}
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    parts = [part for target in targets for part in ast.walk(target)]
    if any(isinstance(part, (ast.Attribute, ast.Subscript)) for part in parts):
        return set()
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _find_defined_names(node: ast.stmt) -> set[str]:
    return find_bound_names(node) | find_extended_names(node)


def find_imported_files(node: ast.AST, path: Path, root: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file under `root` that the import `node` loads, with the name imported from it, or None for all."""
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        return
    level = getattr(node, "level", 0)
    for alias in node.names:
        parts = [*filter(None, (getattr(node, "module", None) or "").split(".")), *alias.name.split(".")]
        if not level and parts[0] in ("jax", "jaxlib"):  # the build provides these, even beside a checkout of them
            continue
        bases = [path.parents[level - 1]] if level else [root, root.parent]
        for base in bases:
            for depth in range(0 if level else 1, len(parts) + 1):
                stem = base.joinpath(*parts[:depth])
                name = alias.name if depth == len(parts) - 1 and isinstance(node, ast.ImportFrom) else None
                for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
                    if root in file.parents and file.is_file():
                        yield file, None if name == "*" else name


def find_dependencies(
    path: Path, root: Path, name: str | None = None, method: str = "", find_names: NameFinder = _find_defined_names
) -> dict[Path, list[ast.stmt]]:
    """Return the statements, by file, that `name` in `path` depends on. If `name` is None, those of the whole file."""

    def get_statements(file: Path) -> list[ast.stmt]:
        return _parse_without_other_benchmarks(file, method) if method else parse_statements(file)

    @cache
    def index_bindings(file: Path) -> dict[str, list[int]]:
        """Return the indices of the statements that bind each name. Those that bind none are under ""."""
        indices: dict[str, list[int]] = {}
        for index, node in enumerate(get_statements(file)):
            for bound in find_names(node) or {""}:
                indices.setdefault(bound, []).append(index)
        return indices

    selected: dict[Path, set[int]] = {}
    visited_files: set[Path] = set()
    # asv calls a module's setup and teardown around each of its benchmarks.
    pending = [(path, symbol) for symbol in (name, "setup", "teardown", "setup_cache")]
    seen = set(pending)
    while pending:
        file, symbol = pending.pop()
        side_effects = [] if file in visited_files else index_bindings(file).get("", [])
        visited_files.add(file)
        statements, bindings = get_statements(file), index_bindings(file)
        for index in range(len(statements)) if symbol is None else (*side_effects, *bindings.get(symbol, [])):
            node = statements[index]
            selected.setdefault(file, set()).add(index)
            for part in ast.walk(node):
                references = (
                    [(file, part.id)] if isinstance(part, ast.Name) else list(find_imported_files(part, file, root))
                )
                if isinstance(part, ast.ImportFrom) and part is node and symbol in find_bound_names(node):
                    imported_names = {alias.name for alias in part.names if (alias.asname or alias.name) == symbol}
                    references = [(other, target) for other, target in references if target in {None, *imported_names}]
                pending.extend(item for item in references if item not in seen)
                seen.update(references)
    return {file: [get_statements(file)[i] for i in sorted(selected[file])] for file in sorted(selected)}


def find_local_modules(path: Path, root: Path, start: list[ast.stmt]) -> dict[Path, list[ast.stmt]]:
    """Return all statements of each file under `root` that the statements `start` of `path` import transitively."""
    modules: dict[Path, list[ast.stmt]] = {}
    pending = [(path, start)]
    while pending:
        file, nodes = pending.pop()
        for other, _ in (
            item for node in nodes for part in ast.walk(node) for item in find_imported_files(part, file, root)
        ):
            if other not in modules and other != path:
                with suppress(SyntaxError, ValueError):  # it may never be imported
                    modules[other] = parse_statements(other)
                    pending.append((other, modules[other]))
    return dict(sorted(modules.items()))


def may_wait(code: str) -> bool:
    """Return whether `code` may sleep, wait or read a clock, in which case it must not run in time slices."""
    return bool(_WAITING_CODE.search(code))


def _is_metadata(node: object) -> bool:
    if not isinstance(node, ast.stmt):
        return False
    is_literal = not any(isinstance(part, (ast.Lambda, ast.Call, ast.Attribute)) for part in ast.walk(node))
    names = find_bound_names(node)
    return bool(names) and (names <= METADATA_ATTRIBUTES or (names == {"params"} and is_literal))


def _serialize_node(node: object, is_suite: bool) -> str:
    """Like ast.dump, but the same on every Python: newer ones add fields, which are empty here."""
    if isinstance(node, list):
        return "[" + ",".join(_serialize_node(item, is_suite) for item in node if not _is_docstring(item)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.ClassDef) and is_suite:
        fields["body"] = [item for item in node.body if not _is_metadata(item)]
    serialized_fields = [
        f"{key}={_serialize_node(value, is_suite)}"
        for key, value in fields.items()
        if value not in (None, []) and key != "kind"
    ]
    return f"{type(node).__name__}({','.join(serialized_fields)})"


def compute_version(
    path: Path, root: Path, name: str | None = None, method: str = "", find_names: NameFinder = _find_defined_names
) -> str:
    """Return the version hash. `find_names` returns the names whose definition a statement belongs to."""
    # Imports count only through the names that are used, so importing one more name changes nothing.
    dependencies = find_dependencies(path, root, name, method, find_names)
    statements = [node for nodes in dependencies.values() for node in nodes]
    imports = [node for node in statements if isinstance(node, (ast.Import, ast.ImportFrom))]
    code = [node for node in statements if not isinstance(node, (ast.Import, ast.ImportFrom))]
    used = {part.id for node in code for part in ast.walk(node) if isinstance(part, ast.Name)}
    origins = {
        f"{getattr(node, 'module', '')}.{alias.name} as {alias.asname}"
        for node in imports
        for alias in node.names
        if alias.name == "*" or (alias.asname or alias.name).split(".")[0] in used
    }
    text = f"{HASH_SCHEME} {sorted(origins)} {_serialize_node(code, name is not None)}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
