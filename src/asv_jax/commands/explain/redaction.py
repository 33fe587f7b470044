"""Removes private values from code that is to be posted, and leaves it valid Python."""

import ast

from asv_jax.system.redaction import redact_text

SYSTEM_PATHS = ("/dev/", "/proc/", "/sys/")  # the same on every machine


def normalise_code(code: str) -> str:
    """Return `code` in the style that `redact_code` gives it, so that the two differ only by what was redacted."""
    return ast.unparse(ast.parse(code))


def redact_code(code: str) -> str:
    """Redact the literals in `code`. Those assigned to a credential's name are already known to `redact_text`."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            node.value = redact_text(node.value.decode("latin-1")).encode("latin-1")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and not node.value.startswith(SYSTEM_PATHS):
            node.value = redact_text(node.value)
    return ast.unparse(tree)
