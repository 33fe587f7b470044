"""A performance-regression tracker for JAX.

Release environments import this file on the way to `asv_jax.worker`, so it imports nothing.
"""
