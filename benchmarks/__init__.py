"""The workloads, one module for each family. docs/workloads.md shows how to add one."""
