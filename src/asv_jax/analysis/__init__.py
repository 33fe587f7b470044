"""Pure functions from observations to estimates, and from estimates to findings."""
