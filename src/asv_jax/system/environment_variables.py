"""Reads the settings that users give in environment variables."""

import math
import os
from contextlib import suppress

from asv_jax.errors import UserError


def read_number(name: str, default: float, description: str, minimum: float = 0) -> float:
    """Parse the variable `name` as a number. `description` completes the error message "Set it to ..."."""
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    with suppress(ValueError):
        if minimum <= float(text) < math.inf:
            return float(text)
    raise UserError(f"{name} is {text!r}. Set it to {description}.")
