"""Selects the statements of a file, and of its local modules, that a reproducer needs.

A statement is needed if it has side effects on import, or if it binds an identifier that a needed statement uses.
Identifiers are matched by spelling alone, so `config.SIZE` and `getattr(config, "SIZE")` both select `SIZE`.
"""

from __future__ import annotations

import ast
import copy
from contextlib import suppress
from functools import cache
from pathlib import Path

from asv_jax.worker import source

_IMPORTS = (ast.Import, ast.ImportFrom)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _has_call(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.Assign, ast.AnnAssign)) and any(
        isinstance(node, ast.Call) for node in ast.walk(statement)
    )


@cache
def _is_local(statement: ast.Import, path: Path, root: Path) -> bool:
    return any(source.find_imported_files(statement, path, root))


def _get_bound_name(alias: ast.alias) -> str:
    return (alias.asname or alias.name).partition(".")[0]


def _unparse_without_docstrings(statement: ast.stmt) -> str:
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, source.DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(statement)


class _Slicer:
    def __init__(self, path: Path, root: Path, entry_points: set[str]) -> None:
        """Without `entry_points`, the file at `path` is a script, all of whose calls are part of its work."""
        self.path, self.root, self.is_script = path, root, not entry_points
        self.identifiers = set(entry_points)
        self.modules = {path: source.parse_statements(path)}

    def _select_aliases(self, statement: ast.Import | ast.ImportFrom, path: Path) -> list[ast.alias]:
        """A plain import may be there for its effect, if it is in the file itself or is of the user's own module."""
        if isinstance(statement, ast.Import) and (path == self.path or _is_local(statement, path, self.root)):
            return statement.names
        return [alias for alias in statement.names if _get_bound_name(alias) in {*self.identifiers, "*"}]

    def select_statements(self, path: Path) -> list[ast.stmt]:
        """Return the statements of one module that the identifiers found so far need."""
        selected: list[ast.stmt] = []
        is_run = path == self.path and self.is_script
        for statement in self.modules[path]:
            bound_names = source.find_bound_names(statement) | source.find_extended_names(statement)
            if isinstance(statement, _IMPORTS):
                narrowed = copy.copy(statement)
                narrowed.names = self._select_aliases(statement, path)
                selected += [narrowed] if narrowed.names else []
            elif not bound_names:
                selected += [statement] if is_run or not _is_main_guard(statement) else []
            elif bound_names & self.identifiers or (is_run and (_has_call(statement) or self._is_decorated(statement))):
                selected.append(statement)
        return selected

    @staticmethod
    def _is_decorated(statement: ast.stmt) -> bool:
        """A decorator may register a function, which then runs without being named."""
        return any("jit" not in ast.unparse(decorator) for decorator in getattr(statement, "decorator_list", []))

    def _follow_references(self, node: ast.AST, path: Path) -> None:
        if isinstance(node, ast.Name):
            self.identifiers.add(node.id)
        elif isinstance(node, ast.Attribute):
            self.identifiers.add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
            self.identifiers.update(str(part.value) for part in node.args[1:2] if isinstance(part, ast.Constant))
        elif isinstance(node, ast.ImportFrom):
            self.identifiers.update(alias.name for alias in node.names)
        for imported_path, _ in source.find_imported_files(node, path, self.root):
            with suppress(SyntaxError, ValueError):  # it may never be imported
                self.modules.setdefault(imported_path, source.parse_statements(imported_path))

    def expand_selection(self) -> None:
        """Follow the selected statements until they lead to no further identifier or module."""
        followed: set[tuple[Path, int, int, int]] = set()
        previous_count = -1
        while len(followed) != previous_count:
            previous_count = len(followed)
            for path in list(self.modules):
                for statement in self.select_statements(path):
                    # An import is followed again once more of its names are selected.
                    key = path, statement.lineno, statement.col_offset, len(getattr(statement, "names", ()))
                    for node in ast.walk(statement) if key not in followed else ():
                        self._follow_references(node, path)
                    followed.add(key)


def slice_source(path: Path, root: Path, entry_points: set[str]) -> dict[Path, list[str]]:
    """Return the source of the needed statements, for `path` and for each module below `root` that it imports."""
    slicer = _Slicer(path, root, entry_points)
    slicer.expand_selection()
    files = sorted(slicer.modules)
    return {file: list(map(_unparse_without_docstrings, slicer.select_statements(file))) for file in files}
