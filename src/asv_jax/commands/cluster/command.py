"""Builds the environments, submits what is missing, and brings asv's files up to date as jobs end.

All state is in the work directory and in Slurm's queue, so the command can be killed and run again.
"""

import json
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from asv_jax.builds import cache
from asv_jax.builds.base import compute_digest
from asv_jax.builds.cuda import MIN_DRIVER_BY_CUDA_MAJOR, CudaDevice
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.builds.spec import BuildSpec
from asv_jax.commands.cluster import planning, slurm
from asv_jax.commands.cluster.job import Job, write_cuda_device
from asv_jax.errors import UserError, log_message
from asv_jax.plugin import result_files
from asv_jax.reporting.render import render_template
from asv_jax.sampling.progress import Progress
from asv_jax.sampling.suite_plan import Tracker
from asv_jax.storage.store import RUNS_DIRECTORY_NAME, ResultStore
from asv_jax.suites.series import Suite
from asv_jax.system.files import get_cache_directory, invalidate_nfs_cache, write_atomically
from asv_jax.system.leases import try_lock

WORK_DIRECTORY_NAME = ".asv-jax-cluster"
POLL_SECONDS = 5
MAX_ATTEMPTS = 3  # consecutive attempts of a job that save no observation
PIN_TTL_SECONDS = 14 * 86400  # how long environments stay pinned if the submitting command is not run again


@dataclass(frozen=True)
class ClusterRequest:
    tracker: Tracker
    releases: list[BuildSpec]
    patterns: list[str]
    resources: slurm.Resources
    job_count: int | None
    cuda_major: int | None

    @property
    def work_directory(self) -> Path:
        return (self.tracker.directory / WORK_DIRECTORY_NAME).resolve()

    def get_environments(self, cuda_device: CudaDevice | None) -> list[PinnedEnvironment]:
        return [
            replace(environment, cuda_device=cuda_device)
            for environment in self.tracker.get_environments(None)
            if isinstance(environment, PinnedEnvironment)
        ]


def format_dry_run(request: ClusterRequest) -> str:
    store = ResultStore(request.tracker.results_directory, persist=False)
    major = request.cuda_major or (max(MIN_DRIVER_BY_CUDA_MAJOR) if request.resources.gpus else None)
    environments = request.get_environments(CudaDevice.from_cuda_major(major))
    if not store.suite.series:
        with request.tracker.open_session(persist=False) as (sampler, store):
            cpu_environment = request.get_environments(None)[0]
            request.tracker.plan_run(sampler, store, cpu_environment, request.releases, request.patterns)
    selected = store.suite.select_series(request.patterns)
    full = request.tracker.settings.adapt_to_selection(request.patterns, selected).full
    runnable = [series for series in selected if request.resources.gpus or series.device != "gpu"]
    measured_series = [series for series in runnable if full or series.is_default]
    seconds = planning.estimate_seconds_per_release(store, measured_series)
    release_counts = [sum(map(environment.supports_release, request.releases)) for environment in environments]
    jobs = [
        (workloads, release_count * sum(seconds[workload] for workload in workloads) / 3600)
        for release_count in release_counts
        for workloads in planning.split_workloads(selected, request.job_count)
    ]
    disk = [planning.estimate_disk_usage(environment, request.releases) for environment in environments]
    total_disk = [sum(part) for part in zip(*disk, strict=True)]
    return render_template("cluster.txt", request=request, jobs=jobs, disk=total_disk, cache=get_cache_directory())


def _detect_cuda_device(request: ClusterRequest) -> CudaDevice | None:
    """Login nodes often have no driver, so a short job asks a compute node."""
    if request.cuda_major or not request.resources.gpus:
        return CudaDevice.from_cuda_major(request.cuda_major)
    reply_path = request.work_directory / f"card-{compute_digest(request.resources.get_sbatch_settings())}"
    if not reply_path.exists():
        log_message("Asking a compute node which CUDA it runs. --cuda skips this.")
        name, probe_resources = f"asv-jax-{reply_path.name}", replace(request.resources, time="5", exclusive=False)
        if not slurm.list_queued_jobs(name, probe_resources):
            probe = partial(write_cuda_device, reply_path)
            slurm.submit_jobs(name, [probe], probe_resources, request.work_directory / "logs")
        while slurm.list_queued_jobs(name, probe_resources):
            time.sleep(POLL_SECONDS)
        invalidate_nfs_cache(reply_path.parent)
    fields = json.loads(reply_path.read_bytes()) if reply_path.exists() else None
    if not fields:
        reply_path.unlink(missing_ok=True)
        raise UserError(
            f"The compute node showed no usable NVIDIA driver. See {request.work_directory / 'logs'}, or pass --cuda."
        )
    return CudaDevice(**fields)


def _prepare_jobs(request: ClusterRequest) -> tuple[str, Suite, list[Job]]:
    tracker, plans = request.tracker, []
    environments = request.get_environments(_detect_cuda_device(request))
    with tracker.open_session() as (sampler, store):
        for environment in environments:
            # The login node measures nothing, so it must leave no machine behind.
            unsaved_store = ResultStore(store.directory, persist=False)
            if plan := tracker.plan_run(sampler, unsaved_store, environment, request.releases, request.patterns):
                store.descriptions.replace_suite(unsaved_store.suite, store.has_values)
                plans.append(plan)
    if not plans:
        raise UserError("There is nothing to measure on these releases.")
    plan_keys = [
        (
            plan.run.environment.name,
            [release.label for release in plan.releases],
            [(series.name, series.version) for series in plan.series],
        )
        for plan in plans
    ]
    sbatch_settings = request.resources.get_sbatch_settings()
    options = (request.job_count, sbatch_settings, sampler.settings.full, str(request.work_directory))
    name = f"asv-jax-{compute_digest(plan_keys, options)}"
    store.suite.save_to(request.work_directory / name)
    jobs: list[Job] = []
    for plan in plans:
        assert isinstance(plan.run.environment, PinnedEnvironment)
        environment = plan.run.environment
        for release in sorted({*plan.releases, *planning.list_reference_releases(store, environment, plan.releases)}):
            with environment.lease_installation(release):
                cache.pin_environment(environment.get_cache_key(release), name, PIN_TTL_SECONDS)
        for workloads in planning.split_workloads(plan.series, request.job_count):
            names = [series.name for series in plan.series if series.workload in workloads]
            directories = (
                request.work_directory / name / str(len(jobs)),
                get_cache_directory(),
                sampler.suite_directory,
                tracker.results_directory.resolve(),
            )
            jobs.append(Job(*directories, sampler.settings, tracker.thresholds, environment, plan.releases, names))
    # Convert files in an older format before any job reads them.
    result_files.rebuild_result_files(store, store.result_sets.values())
    for job in jobs:
        job.reopen_if_removed(store)
    return name, store.suite, jobs


def _collect_results(request: ClusterRequest, suite: Suite) -> ResultStore:
    results = request.tracker.results_directory
    invalidate_nfs_cache(results)
    for directory in (*results.glob("*/"), *results.glob(f"*/{RUNS_DIRECTORY_NAME}")):
        invalidate_nfs_cache(directory)
    store = ResultStore(results)
    result_files.rebuild_result_files(store, store.result_sets.values())
    store.descriptions.current = suite
    return store


def run_jobs(request: ClusterRequest) -> int:
    request.resources.parse_time_limit()
    write_atomically(request.work_directory / ".gitignore", "*\n")
    with (request.work_directory / "lock").open("a") as lock:
        if not try_lock(lock):
            raise UserError(
                "Another `asv-jax cluster` is running in this directory. Wait for it, or stop it: its jobs go on."
            )
        name, suite, jobs = _prepare_jobs(request)
        abandoned = _poll_jobs(request, name, suite, jobs)
    if abandoned:
        raise UserError(
            f"{len(abandoned)} jobs ended {MAX_ATTEMPTS} times without progress. Their logs are in "
            f"{request.work_directory / name / 'logs'}. Finished results are merged. Run this again to retry the rest."
        )
    cache.unpin_environments(name)
    has_errors = any(json.loads(job.marker_path.read_bytes())["troubled"] for job in jobs)
    failed = ", and some cases failed" if has_errors else ""
    print(f"All {len(jobs)} jobs are merged{failed}. Next: asv-jax report, then asv publish")
    return 2 if has_errors else 0


def _poll_jobs(request: ClusterRequest, name: str, suite: Suite, jobs: list[Job]) -> list[Job]:
    """Submit and resubmit `jobs` until they end. Return those that reached `MAX_ATTEMPTS`."""
    pending, abandoned, progress = list(jobs), [], Progress("Jobs:", [0.0] * len(jobs))
    stalled_counts: Counter[Path] = Counter()
    observation_counts: dict[Path, int] = {}

    def read_job_id(job: Job) -> str | None:
        return (job.directory / "id").read_text() if (job.directory / "id").exists() else None

    while pending:
        queue = slurm.list_queued_jobs(name, request.resources)
        # A command that was killed while submitting leaves jobs whose ids were not saved.
        unknown_ids = queue.keys() - set(map(read_job_id, jobs))
        to_submit = []
        ended = [] if unknown_ids else [job for job in pending if read_job_id(job) not in queue]
        for job in ended:
            invalidate_nfs_cache(job.directory)
        store = _collect_results(request, suite) if ended else None
        for job in ended:
            assert store
            observation_count = job.count_observations(store)
            is_stalled = observation_counts.get(job.directory) == observation_count
            stalled_counts[job.directory] = stalled_counts[job.directory] + 1 if is_stalled else 0
            observation_counts[job.directory] = observation_count
            if job.marker_path.exists() or stalled_counts[job.directory] >= MAX_ATTEMPTS:
                abandoned += [] if job.marker_path.exists() else [job]
                pending.remove(job)
                progress.advance(was_idle=True)  # time in the queue cannot be predicted
            else:
                to_submit.append(job)
                if read_job_id(job):
                    log_message(f"Job {read_job_id(job)} ended early. Submitting the rest of it again.")
        if to_submit:
            job_ids = slurm.submit_jobs(name, to_submit, request.resources, request.work_directory / name / "logs")
            for job, job_id in zip(to_submit, job_ids, strict=True):
                write_atomically(job.directory / "id", job_id)
            log_message(f"Submitted {len(to_submit)} of {len(jobs)} jobs as {name}.")
        states = ", ".join(f"{count} {state.lower()}" for state, count in Counter(queue.values()).items())
        progress.show(f"{progress.finished_count} of {len(jobs)} merged{states and ', '}{states}")
        time.sleep(POLL_SECONDS if pending else 0)
    return abandoned
