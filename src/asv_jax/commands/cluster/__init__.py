"""`asv-jax cluster`: `asv run` as a Slurm job array."""
