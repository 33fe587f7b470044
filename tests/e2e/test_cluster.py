"""`asv-jax cluster` on a real one-node Slurm."""

import getpass
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import BIN, SLEEP_SUITE, Tracker, find_program

from asv_jax.commands.cluster.slurm import Resources, list_queued_jobs, submit_jobs
from asv_jax.system.files import invalidate_nfs_cache

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 NodeHostname={host} CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
PartitionName=hidden Nodes=node Hidden=YES State=DOWN
"""
PAIR = "v0.4.30 v0.5.0"
BENCH = ["-b", "SegmentSum.time_run.*'float16', 'sorted'", "-b", "Sleep"]


def wait_until(condition, description):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.1)
    return result


def read_stdout(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def slurm():
    munged, slurmctld, slurmd = map(find_program, ("munged", "slurmctld", "slurmd"))
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
            ports = [server.getsockname()[1] for server in (one, two)]
        host = socket.gethostname().split(".")[0]
        (directory / "slurm.conf").write_text(
            SLURM_CONFIG.format(host=host, ports=ports, user=getpass.getuser(), directory=directory)
        )
        (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (directory / "key").write_bytes(os.urandom(64))
        patch.setenv("SLURM_CONF", str(directory / "slurm.conf"))

        def start_daemon(*command):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)

        files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed")]
        start_daemon(munged, "--foreground", "--force", f"--socket={directory}/munge.socket", *files)
        wait_until((directory / "munge.socket").exists, "munged")
        start_daemon(slurmctld, "-D")
        start_daemon(slurmd, "-D", "-N", "node")
        wait_until(lambda: "idle" in read_stdout("sinfo"), "the node")
        yield
        read_stdout("scancel", "--partition=main")


def write_suite(tracker):
    tracker.copy_modules("segment_sum")
    for module in ("nap", "sleep"):  # which makes three workloads, and so three jobs
        tracker.write_module(module, SLEEP_SUITE)
    return tracker


def get_states(tracker):
    return [
        {name: result.state for name, result in tracker.get_results(release).items()} for release in ("0.4.30", "0.5.0")
    ]


def test_an_interrupted_cluster_run_matches_a_local_run(slurm, tracker, tmp_path):
    write_suite(tracker)
    command = ["cluster", PAIR, *BENCH, "--no-pull", "--partition", "main", "--time", "0:10:00", "--sbatch", "nice=1"]
    with subprocess.Popen(
        [BIN / "asv-jax", *command], cwd=tracker.directory, stderr=subprocess.PIPE, text=True
    ) as shell:
        wait_until(lambda: list(tracker.directory.glob("machines/*/runs/*")), "a first result")
        read_stdout("scancel", read_stdout("squeue", "-h", "-r", "-t", "R", "-o", "%i").split()[0])
        wait_until(lambda: "Submitted 1 of 3" in shell.stderr.readline(), "the retry")
        shell.kill()
    second_run = tracker.run_asv_jax(*command)
    assert "All 3 jobs are merged" in second_run.stdout
    assert "Submitted" not in second_run.stderr

    local = write_suite(Tracker(tmp_path / "local"))
    local.run_asv("run", PAIR, *BENCH, "--no-pull")
    assert get_states(tracker) == get_states(local)
    assert list(tracker.store.machines) == list(local.store.machines)
    regressed = [finding["benchmark"] for finding in tracker.get_findings() if finding["kind"] == "regression"]
    assert "segment_sum.SegmentSum.time_run('float16', 'sorted', 1000000, 'cpu')" in regressed
    assert "Slurm refused" in tracker.run_asv_jax("cluster", PAIR, *BENCH, "--no-pull", "-p", "nowhere", code=2).stderr


def test_a_node_without_a_driver_is_reported_by_the_short_job(slurm, tracker):
    """This Slurm has no GPUs to grant, so the request for one is overridden."""
    write_suite(tracker)
    process = tracker.run_asv_jax(
        "cluster", PAIR, "--no-pull", "--gpus=1", "--sbatch=gres=none", code=2, CUDA_VISIBLE_DEVICES=""
    )
    assert "no usable NVIDIA driver" in process.stderr


def test_exported_slurm_variables_do_not_override_options(slurm, tmp_path, monkeypatch):
    exported = {"SBATCH_PARTITION": "main", "SBATCH_JOB_NAME": "other", "SBATCH_TIMELIMIT": "1", "SBATCH_QOS": "normal"}
    for name, value in {**exported, "SQUEUE_PARTITION": "main", "SQUEUE_STATES": "RUNNING"}.items():
        monkeypatch.setenv(name, value)
    resources = Resources("hidden", None, 0, "7", False, [])
    (job,) = submit_jobs("mine", [print], resources, tmp_path)
    assert list_queued_jobs("mine", resources) == {job: "PENDING"}
    assert {"Partition=hidden", "TimeLimit=00:07:00"} <= set(
        read_stdout("scontrol", "--all", "show", "job", job).split()
    )
    assert exported.items() <= os.environ.items()
    read_stdout("scancel", job)


@pytest.mark.parametrize(("sbatch", "variables"), [(["clusters=far"], {}), ([], {"SBATCH_CLUSTERS": "far"})])
def test_jobs_on_another_cluster_are_queried_there(tmp_path, monkeypatch, sbatch, variables):
    """A second real cluster would need Slurm's database, so a script answers as squeue does."""
    script = '#!/bin/sh\ncase "$*" in *--all*--clusters=far) printf "CLUSTER: far\\n12_0 RUNNING\\n";; esac\n'
    (tmp_path / "squeue").write_text(script)
    (tmp_path / "squeue").chmod(0o755)
    for name, value in {**variables, "PATH": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    assert list_queued_jobs("mine", Resources(None, None, 0, "7", False, sbatch)) == {"12_0": "RUNNING"}


def test_invalidating_the_nfs_cache_changes_only_the_directory_mtime(tmp_path):
    os.utime(tmp_path, (0, 0))
    invalidate_nfs_cache(tmp_path)
    invalidate_nfs_cache(tmp_path / "absent")
    assert (tmp_path.stat().st_mtime > 0, list(tmp_path.iterdir())) == (True, [])


def test_without_slurm_the_error_suggests_asv_run(tracker):
    write_suite(tracker)
    assert "asv run" in tracker.run_asv_jax("cluster", PAIR, code=2, PATH="/nowhere").stderr
    assert not tracker.read_files()


def test_a_dry_run_prints_the_plan(tracker):
    write_suite(tracker)
    plan = tracker.run_asv_jax("cluster", PAIR, *BENCH, "--no-pull", "--dry-run", "--jobs=2").stdout
    assert all(words in plan for words in ("in 2 jobs", "--exclusive", "Node-hours", "Disk"))
    assert not tracker.read_files()


@pytest.mark.parametrize(
    ("text", "minutes"), [("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470)]
)
def test_time_limits_are_read_as_sbatch_reads_them(text, minutes):
    assert Resources(None, None, 0, text, True, []).parse_time_limit() == minutes
