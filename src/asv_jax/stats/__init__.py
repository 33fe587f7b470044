"""Statistics with no knowledge of JAX or asv: the block model, rank tests and confidence intervals."""
