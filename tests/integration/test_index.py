"""Dependency resolution of real releases on each platform, and against private package indexes."""

import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from repositories import build_wheel, serve_directory, serve_undated_mirror
from support import CATALOGUE, ENVIRONMENT, NO_INDEX, ROOT, SLEEP_SUITE

from asv_jax.builds import cuda, index, recorded_versions, tools
from asv_jax.builds.base import BuildUnavailableError, UnresolvedRequirementsError
from asv_jax.builds.pinned import MEMRAY_REQUIREMENT
from asv_jax.builds.resolving import EnvironmentRecipe, format_upper_bounds
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.updating import PLATFORM, get_target_options
from asv_jax.storage.store import ResultStore

ARM_PLATFORM = "aarch64-manylinux_2_28"
HOST_TARGET_OPTIONS = get_target_options("3.12", f"{platform.machine()}-manylinux_2_28")
# 0.4.25, 0.4.26 and 0.4.38 have no plugin there. The others need cuDNN 8, which has no wheel there.
MISSING_ON_ARM = ["0.4.24", "0.4.25", "0.4.26", "0.4.27", "0.4.28", "0.4.38"]


def resolve_releases(releases, major, target_platform):
    """Return each release's resolved versions, or None, by label."""

    def resolve_release(release):
        try:
            return EnvironmentRecipe(release, "3.12", major).resolve_versions(
                get_target_options("3.12", target_platform)
            )
        except UnresolvedRequirementsError:
            return None

    with ThreadPoolExecutor(4) as pool:
        return dict(zip((release.label for release in releases), pool.map(resolve_release, releases), strict=True))


@pytest.mark.parametrize("target_platform", [PLATFORM, ARM_PLATFORM])
@pytest.mark.parametrize(
    ("major", "release_range", "expected_missing"), [(12, "ALL", ""), (13, "0.7.0..", "0.7.0 0.7.1")]
)
def test_each_release_that_has_a_cuda_build_resolves(target_platform, major, release_range, expected_missing):
    resolved = resolve_releases(CATALOGUE.select_releases(release_range), major, target_platform)
    missing = [version for version, versions in resolved.items() if not versions]
    assert missing == (MISSING_ON_ARM if (target_platform, major) == (ARM_PLATFORM, 12) else expected_missing.split())


@pytest.mark.parametrize(("major", "releases"), [(12, "0.4.30 0.5.0 0.7.1 0.12.2"), (13, "0.7.2 0.10.0 0.12.2")])
def test_cupy_resolves_beside_jax_with_its_compiler(major, releases):
    for release in CATALOGUE.select_releases(releases):
        versions = recorded_versions.read_recorded_versions(release, "3.12", major)
        requirements = [
            *cuda.get_cupy_requirements(major, versions["numpy"]),
            EnvironmentRecipe(release, "3.12", major).requirements[0],
        ]
        resolved = tools.resolve_requirements(
            requirements, get_target_options("3.12"), "add CuPy", format_upper_bounds(versions)
        )
        assert any("nvrtc" in name for name in resolved)


def test_each_release_resolves_on_macos_as_it_does_on_linux():
    mac = "aarch64-apple-darwin"
    linux = {
        release.label: recorded_versions.read_recorded_versions(release, "3.12", None) for release in CATALOGUE.releases
    }
    assert resolve_releases(CATALOGUE.releases, None, mac) == linux
    assert tools.resolve_requirements(
        [MEMRAY_REQUIREMENT], [*get_target_options("3.12", mac), "--only-binary=:all:", "--no-deps"], "add memray"
    )


def test_recorded_versions_match_the_stored_results():
    assert all(
        recorded_versions.read_recorded_versions(release, python, None)
        for release in CATALOGUE.releases
        for python in release.pythons
    )
    for result_set in ResultStore(ROOT / "machines").result_sets.values():
        for version, installation in result_set.installations.items() if result_set.name == ENVIRONMENT.name else []:
            assert (
                recorded_versions.read_recorded_versions(CATALOGUE.find_release(version), "3.12", None).items()
                <= installation["packages"].items()
            )
    assert "://" not in recorded_versions.VERSIONS_PATH.read_text()


def test_cpu_fallback_for_a_missing_plugin_is_cached_for_offline_nodes(private_cache, monkeypatch):
    environment, old_release = (
        replace(ENVIRONMENT, cuda_device=cuda.CudaDevice(580, 11.0)),
        CATALOGUE.find_release("0.7.1"),
    )
    assert environment.select_recipe(CATALOGUE.find_release("0.7.2")).cuda_major == 13
    assert replace(environment, cuda_device=cuda.CudaDevice(580, 9.0)).select_recipe(old_release).cuda_major == 12
    assert "has no CUDA 13 build of JAX 0.7.1" in environment.get_gpu_unavailable_reason(
        environment.select_recipe(old_release)
    )
    monkeypatch.setattr("asv_jax.builds.pinned.MISSING_BUILD_TTL_SECONDS", 0)
    for name, value in NO_INDEX.items():
        monkeypatch.setenv(name, value)
    assert environment.get_cache_key(old_release) == ENVIRONMENT.get_cache_key(old_release)
    with pytest.raises(BuildUnavailableError, match="Check the network"):
        environment.select_recipe(CATALOGUE.find_release("0.8.0"))


def test_releases_are_measured_through_an_index_with_credentials_and_no_upload_times(tracker, private_cache):
    tracker.write_module("sleep", SLEEP_SUITE)
    with serve_undated_mirror("me", "open sesame") as url:
        index_variables = {"UV_DEFAULT_INDEX": f"our-index={url}", "UV_INDEX_OUR_INDEX_USERNAME": "me"}
        assert "requires other credentials" in tracker.run_asv("run", "NEW", code=1, **index_variables).text
        result = tracker.run_asv(
            "run", "v0.4.30 v0.5.0", "-b", "slower", UV_INDEX_OUR_INDEX_PASSWORD="open sesame", **index_variables
        )
    assert "Cannot read" not in result.stderr
    assert "1 measured, 0 failed" in result.text
    assert [finding["kind"] for finding in tracker.get_findings()] == ["regression"]
    (result_set,) = tracker.store.result_sets.values()
    assert result_set.installations["0.4.30"]["packages"]["numpy"] == "2.0.0"


def test_missing_upload_times_raise_an_error_instead_of_skipping(monkeypatch):
    old_release = CATALOGUE.find_release("0.5.0")
    with serve_undated_mirror("me", "secret") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url.replace("//", "//me:secret@"))
        resolved = EnvironmentRecipe(old_release, "3.12", extras=("chex==0.1.88",)).resolve_versions(
            HOST_TARGET_OPTIONS
        )
        assert (resolved["chex"], resolved["numpy"]) == (
            "0.1.88",
            recorded_versions.read_recorded_versions(old_release, "3.12", None)["numpy"],
        )
        for recipe, hint in [
            (EnvironmentRecipe(old_release, "3.12", extras=("chex",)), "chex==VERSION"),
            (EnvironmentRecipe(BuildSpec("0.4.23", "2023-12-14T00:00:00Z"), "3.12"), "-E existing"),
        ]:
            with pytest.raises(BuildUnavailableError, match=f"no upload times.*{hint}") as raised:
                recipe.resolve_versions(HOST_TARGET_OPTIONS)
            assert type(raised.value) is BuildUnavailableError


def test_a_recorded_version_is_installed_after_it_was_yanked(tmp_path, monkeypatch):
    old_release = CATALOGUE.find_release("0.5.0")
    versions = {
        name: recorded_versions.read_recorded_versions(old_release, "3.12", None)[name]
        for name in ("jax", "numba", "numpy", "scipy")
    }
    for name, version in versions.items():
        yanked, newer = (build_wheel(tmp_path / name, name, number, {}).name for number in (version, "99"))
        links = f'<a href="{yanked}" data-yanked="">{yanked}</a><a href="{newer}">{newer}</a>'
        (tmp_path / name / "index.html").write_text(links)
    with serve_directory(tmp_path) as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        assert EnvironmentRecipe(old_release, "3.12").resolve_versions(HOST_TARGET_OPTIONS) == versions


def test_a_library_is_looked_up_on_the_extra_index_that_has_it(tmp_path, monkeypatch):
    build_wheel(tmp_path / "in-house", "in_house", "1.2", {})
    with serve_directory(tmp_path) as url:
        (tmp_path / "uv.toml").write_text(f'[[index]]\nname = "ours"\nurl = "{url}"\n')
        monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
        assert list(map(str, index.fetch_uploads("in-house"))) == ["1.2"]
        assert (
            EnvironmentRecipe(CATALOGUE.find_release("0.5.0"), "3.12", extras=("in-house==1.2",)).resolve_versions(
                HOST_TARGET_OPTIONS
            )["in-house"]
            == "1.2"
        )
