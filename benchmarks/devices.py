"""Work shared between devices: two virtual CPU devices, or all the GPUs.

Both cases are mostly communication, which a single device never exercises.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from asv_jax.worker.workload import SkipNotImplemented, Workload


class _Sharded(Workload):
    host_devices = 2
    rows = 840  # divisible among up to eight devices

    def sharding(self, *axes):
        if jax.device_count() < 2:
            raise SkipNotImplemented("needs two or more GPUs")
        return NamedSharding(Mesh(np.array(jax.devices()[:8]), ["devices"]), PartitionSpec(*axes))

    def build(self):
        return jax.jit(self.compute, out_shardings=self.sharding())


class AllReduce(_Sharded):
    """All-reduces

    Sums rows that lie on different devices, and leaves the total on each.
    """

    def inputs(self, rng):
        return [rng.random((self.rows, 4000), "float32")]

    def place(self, x):
        # One long row for each device, so that the time goes to the exchange and not to a local sum.
        sharding = self.sharding("devices")
        return [jax.device_put(x.reshape(len(sharding.device_set), -1), sharding)]

    def reference(self, x):
        return x

    def error(self, output, reference):
        return super().error(output, reference[0].reshape(-1, output.size).sum(0))

    def compute(self, x):
        return x.sum(0)


class ShardedMatmul(_Sharded):
    """Sharded matrix products

    The contracted axis is split, so the partial products must be summed across devices.
    """

    def inputs(self, rng):
        return rng.random((2, self.rows, self.rows), "float32")

    def place(self, a, b):
        return jax.device_put(a, self.sharding(None, "devices")), jax.device_put(b, self.sharding("devices"))

    def reference(self, a, b):
        return a @ b

    def compute(self, a, b):
        return jnp.matmul(a, b, precision="highest")
