"""Run in change/: asv-jax track bench.py latest --with ../base --try .

The script directory precedes site-packages on sys.path, so a plain interpreter imports change/minilib on both builds.
"""
import jax
import jax.numpy as jnp

import minilib


def setup():
    values = jnp.arange(100_000.0) % 97
    compute_sum = jax.jit(minilib.compute_sum)
    return lambda: compute_sum(values)
