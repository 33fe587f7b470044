"""Errors that users can act on, and messages to stderr."""

import errno
import sys


class UserError(Exception):
    """An error whose message names the cause and the fix. It is shown without a traceback."""


def format_error(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    path_suffix = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full{path_suffix}. Saved results are intact. Free some space (`asv-jax prune` removes "
            "cached environments) or point ASV_JAX_CACHE at a larger disk, then run again with --skip-existing."
        )
    return f"{error.strerror or error}{path_suffix}. Check that the path exists and that you may use it."


def log_message(text: str) -> None:
    """Print `text` to stderr, since stdout is reserved for results."""
    erase_progress = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(erase_progress + text, file=sys.stderr, flush=True)
