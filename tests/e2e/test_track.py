import json
import re
import subprocess

import pytest
from support import COARSE_FACTOR_OPTION, KNOWN_REGRESSIONS_DIRECTORY, NO_INDEX, get_release_python, run_command

from asv_jax.commands.explain import layers
from asv_jax.errors import UserError
from asv_jax.suites import extras


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données"


def run_track(directory, text, *arguments, code=None, name="mön test.py"):
    (directory / name).write_bytes(text.encode())
    process = run_command(directory, "asv-jax", "track", name, *arguments, "--format=json", code=code)
    return json.loads(process.stdout) | {"stderr": process.stderr}


def list_regressions(result):
    return [(f["before"], f["after"]) for f in result["findings"] if (f["kind"], f["metric"]) == ("regression", "run")]


@pytest.fixture(scope="module")
def bisection(tmp_path_factory):
    """The directory, the source text and the result of one bisection."""
    directory, text = (
        tmp_path_factory.mktemp("bisection") / "mes données",
        (KNOWN_REGRESSIONS_DIRECTORY / "while_scalar.py").read_text(),
    )
    directory.mkdir()
    return directory, text, run_track(directory, text, "0.4.30..0.5.0", "--bisect", COARSE_FACTOR_OPTION, code=1)


def test_bisect_finds_a_known_regression(bisection):
    _, _, first = bisection
    assert list_regressions(first) == [("0.4.31", "0.4.33")]
    assert first["newest_unaffected"] == "0.4.31"
    assert len(first["history"]) < 9


def test_a_bom_or_crlf_does_not_invalidate_results(bisection):
    directory, text, first = bisection
    as_saved = "\ufeff" + text.replace("\n", "\r\n")
    resumed = run_track(directory, as_saved, "0.4.30..0.5.0", "--bisect", COARSE_FACTOR_OPTION, "--resume", code=1)
    assert (resumed["findings"], " measured," in resumed["stderr"]) == (first["findings"], False)


def test_a_new_range_does_not_reuse_the_bisection(bisection):
    directory, text, _ = bisection
    assert list_regressions(run_track(directory, text, "0.4.30", "0.5.0", COARSE_FACTOR_OPTION, code=1)) == [
        ("0.4.30", "0.5.0")
    ]
    assert sorted(path.name for path in directory.iterdir()) == ["mön test-jax.svg", "mön test.py"]


def test_a_project_with_several_cases_gets_findings_for_each(directory):
    (directory / "helper.py").write_text("import time\ndef nap(seconds):\n    time.sleep(seconds)\n")
    (directory / "data.txt").write_text("3")
    text = """
import jax, helper
def setup():
    n = int(open("data.txt").read())
    open("output.txt", "w").close()
    value = jax.numpy.ones(n) * (2 if jax.__version__ == "0.5.0" else 1)
    return {"slow": lambda: helper.nap(0.02), "fast": lambda: (helper.nap(0.001), value)}
"""
    result = run_track(directory, text, "0.4.30", "0.5.0", "--factor=3", code=1)
    assert [(f["kind"], f["case"]) for f in result["findings"]] == [("changed output", "fast"), ("cliff", "slow")]
    assert [(change["name"], change["after"]) for change in result["output_changes"]] == [("fast", "0.5.0")]
    assert not (directory / "output.txt").exists()


def test_tracking_continues_after_a_release_fails(directory):
    text = "import jax\nif jax.__version__ == '0.4.31':\n    raise ValueError('not here')"
    result = run_track(directory, text, "0.4.30..0.4.33", COARSE_FACTOR_OPTION, code=1)
    assert [(row["state"], row["reason"]) for row in result["history"]] == [
        ("done", ""),
        ("failed", "ValueError: not here"),
        ("done", ""),
    ]
    (failure,) = [finding for finding in result["findings"] if finding["kind"] == "failure"]
    assert (failure["after"], failure["fixed_in"]) == ("0.4.31", "0.4.33")


def test_extra_dependencies_are_isolated_from_shared_environments(directory):
    (directory / "lib/mylib").mkdir(parents=True)
    (directory / "lib/mylib/__init__.py").write_text("N = 3")
    (directory / "lib/pyproject.toml").write_text(
        '[project]\nname = "mylib"\nversion = "1"\nrequires-python = "==3.12.*"\n'
    )
    text = """
# /// script
# dependencies = ["jax>=9", "six"]
# ///
import jax, mylib, six
assert (jax.__version__, six.__version__) == ("0.4.30", "1.16.0")
"""
    assert run_track(directory, text, "0.4.30", "--with", "./lib", code=3)["history"][0]["state"] == "done"
    assert sorted(path.name for path in (directory / "lib").iterdir()) == ["mylib", "pyproject.toml"]
    assert subprocess.run([get_release_python("0.4.30"), "-c", "import six"], capture_output=True).returncode


def test_jaxlib_is_rejected_as_an_extra_dependency(directory):
    (directory / "mine.py").write_text("")
    with pytest.raises(UserError, match="release under test"):
        extras.collect_requirements(directory / "mine.py", ["JAXlib==0.4.1"], "3.12")


@pytest.mark.parametrize(("text", "message"), [(None, "There is no file"), ("def setup(:\n", "bad.py, line 1")])
def test_a_bad_file_is_refused_before_anything_is_installed(directory, private_cache, text, message):
    if text:
        (directory / "bad.py").write_text(text)
    assert message in run_command(directory, "asv-jax", "track", "bad.py", code=2, **NO_INDEX).stderr
    assert not (private_cache / "envs").exists()


def test_explain_diagnoses_a_known_regression(tracker):
    tracker.copy_modules("loops")
    report = tracker.run_asv_jax("explain", "WhileScalar", "v0.4.30", "v0.4.33", "--profile", "-o", "why").stdout
    assert "0.4.31 -> 0.4.33" in report
    assert re.search(r"`XLA_FLAGS=--xla_cpu_use_thunk_runtime=false` \*\*restores", report)
    assert "run this again with `--repo" in report
    assert "| jaxpr | no |" in report
    assert "so it shows the change" in report
    assert "asv_jax" not in (tracker.directory / "why/reproducer.py").read_text()
    assert len(list(tracker.directory.glob("why/trace-*/plugins/profile/*/*.xplane.pb"))) == 2
    assert not tracker.read_files()


def test_a_comment_that_closes_a_computation_is_no_change():
    text = "ENTRY %main {\n  ROOT %x = f32[] constant(0)\n}"
    assert not layers.compare_layer("optimised HLO", text + " // main", text).is_change


def test_explain_reports_no_change_for_equal_timings(directory):
    (directory / "nap.py").write_text(
        "import time, jax\ndef setup():\n    step = jax.jit(lambda x: x + 1)\n"
        "    return lambda: (time.sleep(0.005), step(1.0))\n"
    )
    explained = run_command(directory, "asv-jax", "explain", "nap.py", "0.4.30", "0.4.31")
    assert "No change to explain" in explained.stdout


HLO_TEMPLATE = """HloModule jit_f, is_scheduled=true

ENTRY {p}main.{n} ({name}: f32[4]) -> f32[4] {{
  {p}{name} = f32[4]{{0}} parameter(0), metadata={{op_name="x}}" source_line={n}}}
  ROOT {p}{op}.{n} = f32[4]{{0}} {op}({p}{name}, {p}{name})
}}"""


def test_layers_are_compared_only_by_their_operations():
    old = HLO_TEMPLATE.format(p="", n=3, name="Arg_0.1", op="add")
    assert not layers.compare_layer(
        "optimised HLO", old, HLO_TEMPLATE.format(p="%", n=9, name="x.1", op="add")
    ).is_change
    change = layers.compare_layer("optimised HLO", old, HLO_TEMPLATE.format(p="%", n=9, name="x.1", op="multiply"))
    assert change.operations == {"add": (1, 0), "multiply": (0, 1)}
