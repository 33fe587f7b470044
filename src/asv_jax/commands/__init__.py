"""The implementations of the `asv-jax` subcommands. `cli.py` parses their arguments."""
