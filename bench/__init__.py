"""`make bench`: asv-jax beside stock asv, in one run on one machine. docs/method.md has the figures."""
