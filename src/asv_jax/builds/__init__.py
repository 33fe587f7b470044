"""JAX builds (releases, commits, wheels and other variants), and the environments that they are installed in."""
