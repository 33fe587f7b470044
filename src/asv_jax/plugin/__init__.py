"""The asv plugin. This directory alone knows asv's internals.

asv parses the command line and loads this package, whose `setup` hands each command to an adapter.
"""

from asv_jax.system import startup


def setup() -> None:
    startup.prepare_process()  # before anything imports NumPy
    from asv_jax.plugin import adapters, environment, repo  # noqa: F401 - importing registers their classes with asv

    adapters.install_adapters()
