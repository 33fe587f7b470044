"""The code that runs inside a release's environment.

It needs only the standard library, asv_runner and what JAX brings, and runs on Python 3.9 and newer.
"""

# Recorded with each run. Increment it when a change here shifts measured values. Histories continue, since builds are
# compared only within a round, and the newest method sets the scale of the displayed estimates.
METHOD_VERSION = 3

WITHOUT_JAX_VARIABLE = "ASV_JAX_WITHOUT_JAX"  # if set, the server does not preload JAX: each task imports it
