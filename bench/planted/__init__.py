"""An ordinary asv suite in which v0.5.2 does real extra work: each call repeats its kernel more often."""

import jax
import jax.numpy as jnp
import numpy as np

KERNELS = {
    "qr": lambda x: jnp.linalg.qr(x[:, :48])[1],
    "log softmax": lambda x: jax.nn.log_softmax(x, axis=1),
    "pairwise distances": lambda x: ((x[:40, None] - x[None, :40]) ** 2).sum(-1),
    "row sort": lambda x: jnp.sort(x[:16], axis=1),
    "roll": lambda x: jnp.roll(x, 7, axis=1) * x,
    "erf": jax.scipy.special.erf,
    "searchsorted": lambda x: jnp.searchsorted(jnp.linspace(0, 1, 64), x[:30].ravel()),
    "variance": lambda x: x.var(0),
    "row fft": lambda x: jnp.fft.rfft(x, axis=1),
    "triangular solve": lambda x: jax.scipy.linalg.solve_triangular(x + len(x) * jnp.eye(len(x)), x[:, :32]),
}


class Planted:
    params = [list(KERNELS), ["1.2x small", "1.2x large", "1.05x", "1.03x"]]
    param_names = ["kernel", "plant"]
    function = None

    def setup(self, kernel, plant):
        if self.function is None:
            side = 800 if plant == "1.2x large" else 300
            self.function = jax.jit(KERNELS[kernel])
            self.x = jnp.asarray(np.random.default_rng(1).random((side, side), "float32"))
            old, new = {"1.05x": (20, 21), "1.03x": (33, 34)}.get(plant, (5, 6))
            self.repeats = new if jax.__version__ == "0.5.2" else old
            self.function(self.x).block_until_ready()

    def time_run(self, kernel, plant):
        for _ in range(self.repeats):
            self.function(self.x).block_until_ready()
