"""The host machine: its hardware, files, locks and leases, and the redaction of its private details."""
