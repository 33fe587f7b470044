"""`asv-jax explain`: why a case got slower, as a report to paste into a JAX issue."""
