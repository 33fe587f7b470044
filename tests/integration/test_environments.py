import fcntl
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support import BIN, CATALOGUE, ENVIRONMENT, run_command

from asv_jax.builds import cache, tools
from asv_jax.builds.base import BuildUnsupportedError
from asv_jax.errors import UserError
from asv_jax.system import files, leases


def create_builder(size, built_keys=None):
    def build_environment(directory):
        (directory / "bin").mkdir(parents=True)
        (directory / "bin/python").write_bytes(b"x" * size)
        if built_keys is not None:
            built_keys.append(directory.name)
        return {}

    return build_environment


def use_environment(key, size=1000, built_keys=None):
    with cache.lease_environment(key, create_builder(size, built_keys)):
        pass


def list_cached_keys():
    return sorted(directory.name for directory in cache.list_environments())


def test_partially_built_environment_is_rebuilt(private_cache):
    create_builder(10)(private_cache / "envs/a")
    built_keys = []
    use_environment("a", built_keys=built_keys)
    use_environment("a", built_keys=built_keys)
    assert built_keys == ["a"]


def test_size_limit_evicts_least_recently_used_unleased_environments(private_cache, monkeypatch):
    monkeypatch.setenv("ASV_JAX_CACHE_GB", "3.5e-6")
    with cache.lease_environment("leased", create_builder(1000)):
        for key in ("a", "b", "a", "c"):
            use_environment(key)
        assert list_cached_keys() == ["a", "c", "leased"]
        cache.pin_environment("c", "job", 60)
        assert "Removed 1 " in run_command(private_cache, "asv-jax", "prune").stdout
        assert list_cached_keys() == ["c", "leased"]
    cache.unpin_environments("job")
    run_command(private_cache, "asv-jax", "prune")
    assert list_cached_keys() == []


def test_size_limit_counts_hard_linked_packages_once(private_cache, monkeypatch):
    def build_environment(directory):
        create_builder(100)(directory)
        (directory / "jaxlib.so").hardlink_to(private_cache / "wheel")
        return {}

    private_cache.mkdir()
    (private_cache / "wheel").write_bytes(b"x" * 3000)
    monkeypatch.setenv("ASV_JAX_CACHE_GB", "3.35e-6")
    for key in "abcd":
        with cache.lease_environment(key, build_environment):
            pass
    assert list_cached_keys() == ["b", "c", "d"]


@pytest.fixture
def another_node(monkeypatch):
    """Simulate a node whose locks no other process sees, as on GPFS. Subprocesses still run as this node."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(leases, "get_node_id", lambda: "elsewhere")


def test_prune_respects_another_nodes_lease_until_it_expires(private_cache, another_node):
    with files.create_scratch_directory() as directory, cache.lease_environment("leased", create_builder(1000)):
        run_command(private_cache, "asv-jax", "prune")
        assert (directory.exists(), list_cached_keys()) == (True, ["leased"])
        for lease_path in private_cache.glob("*/*.claim-*"):
            os.utime(lease_path, (0, 0))
        run_command(private_cache, "asv-jax", "prune")
        assert (directory.exists(), list_cached_keys()) == (False, [])


def test_active_lease_is_renewed(private_cache, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_INTERVAL_SECONDS", 0)
    with leases.hold_lease(private_cache / "a") as lease_path:
        os.utime(lease_path, (0, 0))
        leases.renew_leases()
        assert lease_path.stat().st_mtime > 0


def test_scratch_of_a_killed_local_run_is_removed_immediately(private_cache):
    crashing_script = (
        "import os\nfrom asv_jax.system import files\nwith files.create_scratch_directory():\n    os._exit(0)"
    )
    subprocess.run([BIN / "python", "-c", crashing_script], check=True)
    assert len(list(private_cache.glob("scratch/*"))) == 2
    files.remove_stale_scratch()
    assert list(private_cache.glob("scratch/*")) == []


def test_concurrent_runs_build_an_environment_once(private_cache, another_node):
    built_keys = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: use_environment("a", built_keys=built_keys), range(4)))
    assert built_keys == ["a"]


def test_dependencies_are_those_of_the_release_date_with_bytecode():
    with ENVIRONMENT.lease_installation(CATALOGUE.find_release("0.4.30")) as installation:
        expected = {"jaxlib": "0.4.30", "numpy": "2.0.0", "scipy": "1.13.1", "numba": "0.60.0", "memray": "1.21.1"}
        assert expected.items() <= installation.packages.items()
        assert list(installation.python.parents[1].glob("lib/*/site-packages/jax/__pycache__/*.pyc"))


def test_unsupported_python_raises_build_unsupported_error():
    with (
        pytest.raises(BuildUnsupportedError, match=r"not 3\.11"),
        replace(ENVIRONMENT, python="3.11").lease_installation(CATALOGUE.find_release("0.11.0")),
    ):
        pass


def test_missing_python_raises_user_error(monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with pytest.raises(UserError, match=r"Python 3\.12\.999 is not installed"):
        tools.find_python("3.12.999")


def test_entry_points_import_neither_jax_nor_optional_dependencies():
    code = "import sys, asv_jax.plugin.run, asv_jax.commands.cli; print(*sys.modules)"
    loaded = subprocess.check_output([BIN / "python", "-c", code], text=True).split()
    assert not {"jax", "uv", "submitit", "pypi_simple"} & set(loaded)
