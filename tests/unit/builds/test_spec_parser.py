"""Parsing the names of checkouts, commits, wheels and variations. Nothing is installed."""

import io
import random
import zipfile

import pytest
from repositories import VERSION_FILE_TEMPLATE, build_wheel, create_commit, create_repository, run_git, serve_directory
from support import CATALOGUE, ENVIRONMENT, snapshot_directory

from asv_jax.builds import libraries, spec_parser
from asv_jax.builds.build import Build
from asv_jax.builds.timeline import get_baseline_labels
from asv_jax.errors import UserError
from asv_jax.sampling.bisection import MAX_ATTEMPTS_BETWEEN_BROKEN, narrow_range, trim_unusable_builds
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.suites import extras


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A main branch after 0.5.0, and a branch with one commit of its own."""
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "my jax@work"
    create_repository(directory, {"jax/version.py": VERSION_FILE_TEMPLATE.format("0.5.1", "0.5.0"), "jax/core.py": ""})
    run_git(directory, "tag", "jax-v0.5.0")
    create_commit(directory, "Shared", {"jax/core.py": "a = 1"})
    run_git(directory, "switch", "--quiet", "--create", "feature/mine")
    create_commit(directory, "Mine", {"jax/core.py": "a = 2"})
    run_git(directory, "switch", "--quiet", "main")
    create_commit(directory, "Later", {"jax/version.py": VERSION_FILE_TEMPLATE.format("0.5.2", "0.5.1")})
    run_git(directory, "switch", "--quiet", "feature/mine")
    return directory


def describe_timeline(*names):
    """Return each build's commit subject or label, with the release whose jaxlib it runs on."""
    timeline = spec_parser.parse_timeline(list(map(str, names)), CATALOGUE)
    assert timeline == sorted(timeline)
    trees = [spec.overlay.tree for spec in timeline]
    return [
        (tree.commit.subject + "+" * tree.is_edited if tree else spec.label, spec.base.label)
        for spec, tree in zip(timeline, trees, strict=True)
    ]


def test_single_checkout_is_compared_with_its_merge_base_on_the_same_jaxlib(checkout):
    assert describe_timeline(checkout) == describe_timeline(checkout.name) == [("Shared", "0.5.0"), ("Mine", "0.5.0")]
    run_git(checkout, "switch", "--quiet", "main")
    with pytest.raises(UserError, match="no change to jax/ beyond the main branch"):
        describe_timeline(checkout)
    assert describe_timeline(f"{checkout}@main~1") == [("Start", "0.5.0"), ("Shared", "0.5.0")]
    run_git(checkout, "update-ref", "refs/remotes/origin/main", "main~1")
    assert describe_timeline(checkout) == [("Shared", "0.5.1"), ("Later", "0.5.1")]


def test_uncommitted_edits_are_snapshotted_without_modifying_the_checkout(checkout):
    (checkout / "jax/new.py").write_text("b = 1")
    before = snapshot_directory(checkout)
    assert describe_timeline(checkout) == [("Shared", "0.5.0"), ("Mine+", "0.5.0")]
    assert snapshot_directory(checkout) == before
    first = spec_parser.parse_build(str(checkout), CATALOGUE)
    (checkout / "jax/new.py").write_text("b = 2")
    assert zipfile.ZipFile(io.BytesIO(first.overlay.tree.read_archive())).read("jax/new.py") == b"b = 1"
    assert spec_parser.parse_build(str(checkout), CATALOGUE).label != first.label


def test_refs_ranges_and_urls_keep_argument_order(checkout, private_cache):
    assert describe_timeline(f"{checkout}@main", "v0.4.30") == [("Later", "0.5.1"), ("0.4.30", "0.4.30")]
    assert describe_timeline(f"{checkout}@V0.5.0..main") == [
        ("Start", "0.5.0"),
        ("Shared", "0.5.0"),
        ("Later", "0.5.1"),
    ]
    assert describe_timeline(f"git+{checkout.as_uri()}@feature/mine") == [("Shared", "0.5.0"), ("Mine", "0.5.0")]
    assert describe_timeline(f"{checkout.as_uri()}@main~1", "latest")[0] == ("Shared", "0.5.0")
    assert len(list(private_cache.glob("repositories/*"))) == 1


def test_split_names_splits_asvs_single_argument(checkout):
    assert spec_parser.split_names(str(checkout)) == [str(checkout)]
    assert spec_parser.split_names(f'latest, "{checkout}@main"') == ["latest", f"{checkout}@main"]
    assert spec_parser.split_names(f"{checkout.parent}@main latest") == [f"{checkout.parent}@main", "latest"]
    assert spec_parser.split_names(" v0.4.30 .. v0.5.0 ") == ["v0.4.30 .. v0.5.0"]


def test_jaxlib_follows_the_commits_constraints_unless_overridden(checkout, monkeypatch, tmp_path):
    create_commit(checkout, "Old", {"jax/version.py": VERSION_FILE_TEMPLATE.format("0.4.30", "0.4.27")})
    assert describe_timeline(checkout)[-1] == ("Old", "0.4.29")
    create_commit(checkout, "Tagged", {"setup.py": "_current_jaxlib_version = '0.4.30'"})
    assert describe_timeline(checkout)[-1] == ("Tagged", "0.4.30")
    monkeypatch.setenv(spec_parser.JAXLIB_VARIABLE, "jaxlib==0.4.28")
    assert describe_timeline(checkout)[-1] == ("Tagged", "0.4.28")
    monkeypatch.setenv(spec_parser.JAXLIB_VARIABLE, "0.5.0")
    with pytest.raises(UserError, match=r"runs on jaxlib 0\.4\.27 to 0\.4\.30, not 0\.5\.0"):
        describe_timeline(checkout)
    monkeypatch.setenv(spec_parser.JAXLIB_VARIABLE, str(build_wheel(tmp_path, "jaxlib", "0.4.31.dev1", {})))
    assert all(
        spec.overlay.wheels[0].startswith("jaxlib @") for spec in spec_parser.parse_timeline([str(checkout)], CATALOGUE)
    )


def test_wheel_label_differs_from_its_release(tmp_path):
    (release, _), (label, base) = describe_timeline(build_wheel(tmp_path, "jax", "0.5.0", {}))
    assert (release, base) == ("0.5.0", "0.5.0")
    assert label.startswith("jax 0.5.0 (wheel ")


def test_nightly_uses_the_matching_jaxlib_if_available(tmp_path, monkeypatch):
    for name, version in (("jax", "0.5.1.dev20250201"), ("jaxlib", "0.5.1.dev20250201"), ("jax", "0.5.1.dev20250202")):
        build_wheel(tmp_path / name, name, version, {})
    with serve_directory(tmp_path) as url:
        monkeypatch.setenv("ASV_JAX_NIGHTLY_INDEX", url)
        first, second = spec_parser.parse_timeline(["0.5.1.dev20250201", "Nightly"], CATALOGUE)
        with pytest.raises(UserError, match=r"Its newest is 0\.5\.1\.dev20250202"):
            describe_timeline("0.5.1.dev20250203")
    assert first.overlay.wheels == ("jax==0.5.1.dev20250201", "jaxlib==0.5.1.dev20250201")
    assert (second.overlay.wheels, second.base.label) == (("jax==0.5.1.dev20250202",), "0.5.0")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../nowhere", "There is no directory ../nowhere"),
        (".", "not a checkout of JAX"),
        ("my jax@work@mian", "no commit, branch or tag 'mian'"),
        ("my jax@work@--output=x", "no commit, branch or tag"),
        ("my jax@work@main..main~1", "empty or reversed"),
        ("jax-0.5.0-py3-none-any.whl", "There is no file"),
        ("nightly", "--nightly-index"),
    ],
)
def test_invalid_build_name_error_has_a_hint(checkout, name, message):
    with pytest.raises(UserError, match=message):
        describe_timeline(name)


def test_each_variation_differs_from_its_baseline_by_one_override(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--kept")
    variations = {text: libraries.parse_overrides(text) for text in ("xla_flags=--new=1", "NumPy==2.0.2")}
    timeline = libraries.create_try_timeline(CATALOGUE.select_releases("0.4.38 0.5.0"), variations)
    flagged, pinned = (
        Build.from_spec(ENVIRONMENT.with_requirements(("numpy[a]==1.26",)), spec) for spec in timeline[-2:]
    )
    assert flagged.environment.variables == {"XLA_FLAGS": "--kept --new=1"}
    assert (pinned.environment.extras, pinned.environment.variables) == (("NumPy[a]==2.0.2",), {})
    labels = [spec.label for spec in timeline]
    pairs = SamplingPlan(labels, baseline_labels=get_baseline_labels(timeline)).list_neighbours(labels)
    assert [(a, b.partition(" ")[0]) for a, b in pairs] == [
        ("0.4.38", "0.5.0"),
        *[("0.4.38", "0.4.38")] * 2,
        *[("0.5.0", "0.5.0")] * 2,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("numpy=2.0", "numpy==2.0"), ("jax==0.5.0", "Name both releases"), ("jax_platforms=cuda", "--device")],
)
def test_invalid_variation_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        libraries.parse_overrides(text)


def test_conflicting_library_versions_error_suggests_try(tmp_path):
    assert extras.collect_requirements(tmp_path, ["flax==1", "flax == 1"], "3.12") == ("flax==1",)
    with pytest.raises(UserError, match="--with flax==1 --try Flax==2"):
        extras.collect_requirements(tmp_path, ["flax==1", "Flax==2"], "3.12")


@pytest.mark.parametrize("seed", range(5))
def test_bisection_brackets_the_change_despite_broken_commits(seed):
    rng = random.Random(seed)
    for _ in range(200):
        count = rng.randint(2, 400)
        first_bad, start = rng.randrange(1, count), rng.randrange(count)
        broken = {*range(start, start + rng.randint(0, 60)), *rng.sample(range(count), count // 20)} - {0, count - 1}
        tested = []

        def is_bad(commit, tested=tested, broken=broken, first_bad=first_bad):
            tested.append(commit)
            return None if commit in broken else commit >= first_bad

        good, bad = narrow_range(list(range(count)), is_bad)
        assert good < first_bad <= bad
        assert bad - good == 1 or not broken.isdisjoint({first_bad - 1, first_bad}) or {good + 1, bad - 1} <= broken
        assert len(tested) == len(set(tested)) <= 4 * count.bit_length() + MAX_ATTEMPTS_BETWEEN_BROKEN


def test_unusable_builds_are_trimmed_from_both_ends():
    for start, end in ((0, 40), (13, 40), (0, 5), (20, 22), (0, 0)):
        assert trim_unusable_builds(list(range(40)), range(start, end).__contains__) == list(range(start, end))
