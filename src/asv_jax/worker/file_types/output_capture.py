"""Saves what a file returned or printed, under its hash, for the host to compare."""

from __future__ import annotations

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_TEXT_LENGTH = 2_000_000  # characters, half from each end
MAX_OUTPUT_BYTES = 128_000_000  # a larger output is reduced to the minimum, maximum and sum of each block


def _save_content(directory: str, content: bytes, suffix: str) -> str:
    path = Path(directory, hashlib.sha1(content).hexdigest() + suffix)
    if not path.exists():
        temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    return path.name


def save_text(directory: str, text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH:
        head, tail = text[: MAX_TEXT_LENGTH // 2], text[-MAX_TEXT_LENGTH // 2 :]
        text = head.rpartition("\n")[0] + "\n" + tail.partition("\n")[2]
    return _save_content(directory, text.encode(errors="replace"), ".txt")


def _flatten_output(value: Any) -> list[Any]:
    """Return the leaves of `value`, including the attributes of objects that are not pytrees, such as dataclasses."""
    from jax.tree_util import tree_leaves

    expanded = (leaf if hasattr(leaf, "shape") else getattr(leaf, "__dict__", leaf) for leaf in tree_leaves(value))
    return list(tree_leaves([[*parts.values()] if isinstance(parts, dict) else parts for parts in expanded]))


def copy_arrays(output: Any) -> dict[str, Any]:
    """Copy each array and number in `output`, keyed by index, dtype and shape. Later calls may reuse their buffers."""
    import jax
    import numpy as np

    arrays: dict[str, Any] = {}
    for leaf in _flatten_output(output):
        if isinstance(leaf, (np.ndarray, np.generic, jax.Array, int, float, complex)):
            with suppress(TypeError, ValueError, RuntimeError):  # PRNG keys and donated arrays
                array = np.array(leaf)
                if array.dtype.kind not in "OSUMm" and not array.dtype.names:
                    arrays[f"{len(arrays)} {array.dtype}{list(array.shape)}"] = array
    return arrays


def save_arrays(directory: str, arrays: dict[str, Any]) -> str:
    import numpy as np

    block_size = 3 * (sum(array.nbytes for array in arrays.values()) // MAX_OUTPUT_BYTES + 1)
    saved_arrays = {}
    for name, array in arrays.items():
        # The host can read only NumPy's built-in dtypes, which excludes bfloat16.
        values = (array if array.dtype.isbuiltin == 1 else array.astype("float32")).ravel()
        if block_size > 3 and values.size > block_size:
            starts = np.arange(0, values.size, block_size)
            values = np.concatenate([ufunc.reduceat(values, starts) for ufunc in (np.minimum, np.maximum, np.add)])
            name += f" in blocks of {block_size}"
        saved_arrays[name] = values
    stream = io.BytesIO()
    np.savez(stream, **saved_arrays)
    return _save_content(directory, stream.getvalue(), ".npz")
