"""Runs a user's file unmodified. Each file type has a module with two functions:

    discover_cases(job)         returns the file's cases, as created by `job.create_case_entry`
    run_cases(job, collector)   runs `job.cases`, which share a process, and passes the timed work to `collector`

`suites/file_types.py` is the host's side.
"""
