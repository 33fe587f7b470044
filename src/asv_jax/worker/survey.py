"""Analyses a source file without running it. The host runs this with the Python that will run the file."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from asv_jax.worker import slicing, source

_MAGIC = re.compile(rb"(?m)^[ \t]*(?:[\w, ]+= *)?(?:%%?[a-z]|![\w{./]|In \[\d+\]:)")
_ASV_BENCHMARK = re.compile("(time|timeraw|mem|peakmem|track)_")


def _is_setup_with_result(node: ast.stmt) -> bool:
    if not (isinstance(node, ast.FunctionDef) and node.name == "setup"):
        return False
    has_no_required_arguments = len(node.args.args) == len(node.args.defaults)
    return has_no_required_arguments and any(isinstance(part, ast.Return) and part.value for part in ast.walk(node))


def _is_script(statements: list[ast.stmt]) -> bool:
    """Return whether `statements` do more than define names."""

    def is_entry_code(node: ast.AST) -> bool:
        return any(isinstance(part, ast.Name) and part.id in ("print", "__name__") for part in ast.walk(node))

    return any(is_entry_code(node) for node in statements if isinstance(node, (ast.Expr, ast.If, ast.For, ast.With)))


def _detect_file_type(path: Path, statements: list[ast.stmt]) -> str:
    """Return a key of `suites.file_types.FILE_TYPES`, based on the functions that the file defines but never calls."""
    nodes = [part for node in statements for part in ast.walk(node)]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    called = {getattr(node.func, "attr", "") for node in nodes if isinstance(node, ast.Call)}
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    members = [item for node in statements if isinstance(node, ast.ClassDef) for item in node.body]
    unused = [f for f in (*statements, *members) if isinstance(f, ast.FunctionDef) and f.name not in used | called]
    tests = [function for function in unused if function.name.startswith("test")]
    if any(argument.arg == "benchmark" for function in tests for argument in function.args.args):
        return "pytest"
    if "google_benchmark" in imported:
        return "google_benchmark"
    if any(map(_is_setup_with_result, statements)):
        return "setup"
    if "get_ipython" in used and called & {"run_line_magic", "run_cell_magic", "magic", "system"}:
        return "notebook"
    has_test_filename = re.fullmatch("test_.*|.*_test", path.stem.lower())
    if tests and (has_test_filename or "pytest" in imported or not _is_script(statements)):
        return "pytest"
    has_benchmarks = any(_ASV_BENCHMARK.match(f.name) for f in unused) or "asv_jax.worker.workload" in imported
    return "asv" if has_benchmarks and not _is_script(statements) else "script"


def _list_leading_imports(statements: list[ast.stmt], root: Path) -> list[str]:
    """Return the modules imported before any other statement, up to the first of the user's own."""
    names: list[str] = []
    for node in statements:
        if isinstance(node, ast.Import):
            imported = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imported = [node.module]
        else:
            break
        packages = [name.partition(".")[0] for name in imported]
        if any((root / package).exists() or (root / f"{package}.py").exists() for package in packages):
            break
        names += imported
    return names


def _pair_names_with_values(node: ast.AST) -> list[tuple[Any, Any]]:
    """Return each expression that `node` gives a name, after the node or string that holds the name."""
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign):
        return [(node.target, node.value)]
    if isinstance(node, ast.keyword):
        return [(node.arg, node.value)]
    if isinstance(node, ast.Dict):
        return list(zip(node.keys, node.values))
    if isinstance(node, ast.arguments):
        return [*zip(node.args[::-1], node.defaults[::-1]), *zip(node.kwonlyargs, node.kw_defaults)]
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        # As in `os.getenv("TOKEN", "...")` and `add_argument("--token", default="...")`.
        defaults = [keyword.value for keyword in node.keywords if keyword.arg == "default"]
        return [(node.args[0], value) for value in (*node.args[1:2], *defaults)]
    return []


def _get_name(node: Any) -> Any:
    if isinstance(node, ast.Subscript):
        return _get_name(node.slice)
    return next((getattr(node, field) for field in ("id", "attr", "arg", "value") if hasattr(node, field)), node)


def _find_named_strings(statements: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield each string literal that has a name, after that name. The host decides which are credentials."""
    for node in (part for statement in statements for part in ast.walk(statement)):
        for name_holder, value in _pair_names_with_values(node):
            name = _get_name(name_holder)
            if isinstance(name, str) and isinstance(value, ast.Constant) and isinstance(value.value, (str, bytes)):
                yield name, value.value if isinstance(value.value, str) else value.value.decode("latin-1")


def survey_file(path: Path, root: Path, name: str | None) -> dict[str, Any]:
    try:
        dependencies = source.find_dependencies(path, root, name)
    except (SyntaxError, ValueError) as error:
        if getattr(error, "filename", None) == str(path) and _MAGIC.search(path.read_bytes()):
            return {"forms": ["notebook"], "may_wait": source.may_wait(path.read_text(errors="replace"))}
        location = f"{Path(getattr(error, 'filename', None) or path).name}, line {getattr(error, 'lineno', None) or 1}"
        return {"error": f"{location}: {getattr(error, 'msg', error)}"}
    statements = dependencies.pop(path, [])
    modules = [statements, *source.find_local_modules(path, root, statements).values()]
    return {
        "version": source.compute_version(path, root, name),
        "forms": [_detect_file_type(path, statements)],
        "may_wait": any(source.may_wait(ast.unparse(node)) for module in modules for node in module),
        "libraries": _list_leading_imports(statements, root),
        "named_strings": [pair for module in modules for pair in _find_named_strings(module)],
    }


def slice_for_reproducer(path: Path, root: Path, entry_points: list[str]) -> dict[str, Any]:
    modules = slicing.slice_source(path, root, set(entry_points))
    statements = modules.pop(path)
    helpers = {str(file.relative_to(root)): "\n".join(texts) for file, texts in modules.items()}
    return {"statements": statements, "helpers": helpers}


def survey_directory(files: list[Path]) -> dict[str, Any]:
    """List the pytest files explicitly, since benchmark files often do not match pytest's filename patterns."""
    file_types, may_wait = {}, False
    for file in files:
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(file.read_bytes())
            file_types[str(file)] = _detect_file_type(file, tree.body)
            may_wait |= source.may_wait(ast.unparse(tree))
    tests = [file for file, file_type in file_types.items() if file_type == "pytest"]
    return {"forms": sorted(set(file_types.values())), "tests": tests, "may_wait": may_wait}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    if "files" in request:
        print(json.dumps(survey_directory(list(map(Path, request["files"])))))
    elif "entry_points" in request:
        print(json.dumps(slice_for_reproducer(Path(request["path"]), Path(request["root"]), request["entry_points"])))
    else:
        print(json.dumps(survey_file(Path(request["path"]), Path(request["root"]), request["name"] or None)))
