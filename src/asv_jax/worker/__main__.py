import os
import sys

from asv_jax.worker import WITHOUT_JAX_VARIABLE

# Write bytecode only for the packages copied from the host, never beside a user's own code.
sys.dont_write_bytecode = False
from asv_jax.worker.server import main  # noqa: E402

sys.dont_write_bytecode = True
main(suite=sys.argv[1], preload=sys.argv[2] == "fork" and not os.environ.get(WITHOUT_JAX_VARIABLE))
