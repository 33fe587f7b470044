import numpy as np
import pytest

from asv_jax.analysis.output_comparison import describe_difference, parse_arrays
from asv_jax.analysis.printed_output import parse_text
from asv_jax.commands.explain import layers
from asv_jax.worker.file_types.diagnostics import mark_lines
from asv_jax.worker.survey import survey_file


def create_output(values, dtype="float32"):
    return parse_arrays({f"0 {dtype}{list(values.shape)}": values.ravel()})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tolerance_separates_summation_order_from_wrong_value(seed, dtype):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(2000, 500)).astype(dtype)
    pairwise_sum, sequential_sum = terms.sum(axis=1), np.cumsum(terms[:, ::-1], axis=1)[:, -1]
    assert (pairwise_sum != sequential_sum).any()
    assert not describe_difference(create_output(pairwise_sum, dtype), create_output(sequential_sum, dtype))
    for wrong_value in (np.nan, np.inf, sequential_sum[7] + 1):
        changed = sequential_sum.copy()
        changed[7] = wrong_value
        assert describe_difference(create_output(pairwise_sum, dtype), create_output(changed, dtype)).startswith(
            "element 7 of"
        )
        assert not describe_difference(create_output(changed, dtype), create_output(changed.copy(), dtype))


@pytest.mark.parametrize(("perturbed_value", "is_changed"), [(1.000001e-8, True), (3e-7, False), (1e-8, False)])
def test_small_element_differs_only_if_well_conditioned(perturbed_value, is_changed):
    old, new, perturbed = (create_output(np.array([1.0, 2.0, value])) for value in (1e-8, 5e-7, perturbed_value))
    assert bool(describe_difference(old, new, perturbed_runs=[(old, perturbed)])) == is_changed


def test_tolerance_depends_on_dtype():
    ones = np.ones(3)
    is_different = [
        bool(describe_difference(create_output(ones, t), create_output(ones + 1e-5, t)))
        for t in ("bfloat16", "float32", "float64")
    ]
    assert is_different == [False, False, True]
    assert describe_difference(create_output(np.array([2**60]), "int64"), create_output(np.array([2**60 + 1]), "int64"))
    assert (
        describe_difference(create_output(ones), create_output(ones, "float64"))
        == "it returns float32[3], then float64[3]"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("jax 0.4.38 on TFRT_CPU_0", "jax 0.5.0 on cpu:0"),
        ("(1.5, True)", "(np.float32(1.5), np.True_)"),
        ("loss 0.12345", "loss 0.12346"),
        ("error 1.2e-07", "error 0.0"),
        ("residual 1.2e-07", "residual 4.8e-07"),
        ("[1.0e+00 1.2e-07]", "[1.0e+00 0.0e+00]"),
        ("done", mark_lines("s.py:1: DeprecationWarning: use (another\n  f(") + "\ndone"),
        ("2027-01-09 10:59:59,990 loss 1", "2027-01-09 11:00:02,100 loss 1"),
        ("\r1/2 [00:01<00:01, 1.1s/it]\r2/2 [00:02<00:00, 1.1s/it]", "\r2/2 [00:00<00:00, 9.5it/s]"),
        ("%a = f32[4]{0} add(%x, %x)", "ROOT %b = f32[4]{0} multiply(%x, %c)"),
        ("[1.        2.\n 3.]", "[1.0000001 2. 3.]"),
        ("saved in /tmp/a/b", "saved in /tmp/c/d"),
        ("{ lambda ; a:f32[]. let\n b = sin a\n in (b,) }", "{ lambda ; a:f32[]. let c = jit a in (c,) }"),
    ],
)
def test_non_result_text_is_ignored(old, new):
    assert not describe_difference(parse_text(old), parse_text(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.6.1 ok: True", "0.6.2 ok: False"),
        ("[1. 2.]", "[1. 3.]"),
        ("nan", "1.0"),
        ("OK", "WRONG"),
        ("n 1000000", "n 1000001"),
        ("charge 1.6e-08", "charge 3.2e-08"),
        ("pred[0] = 3", "pred[0] = 150"),
        ("s1[2] = 3 (ok)", "s1[2] = 4 (ok)"),
        ("temp memory: 191.3 MiB", "temp memory: 382.5 MiB"),
        (mark_lines("loss 0.25"), mark_lines("loss 12.5")),
        ("done", "WARNING: the loss diverged\ndone"),
    ],
)
def test_printed_result_is_compared(old, new):
    assert describe_difference(parse_text(old), parse_text(new))


def test_only_variable_columns_are_ignored():
    old, rerun = (
        parse_text("took 3 loss 0.5\ntook 4 loss 0.4\nid abc"),
        parse_text("took 3 loss 0.5\ntook 5 loss 0.4\nid abd"),
    )
    assert not describe_difference(old, parse_text("took 90 loss 0.5\ntook 80 loss 0.4"), reruns=[(old, rerun)])
    assert "loss 0.9" in describe_difference(old, parse_text("took 3 loss 0.5\ntook 4 loss 0.9"), reruns=[(old, rerun)])


def test_perturbation_tolerance_applies_only_to_later_lines():
    old, perturbed = parse_text("loss 0.5000\nloss 0.4000"), parse_text("loss 0.5000\nloss 0.4100")
    assert not describe_difference(old, parse_text("loss 0.5000\nloss 0.4300"), perturbed_runs=[(old, perturbed)])
    assert describe_difference(old, parse_text("loss 0.5300\nloss 0.4000"), perturbed_runs=[(old, perturbed)])


def test_callback_address_is_ignored():
    text = """%c = stablehlo.constant dense<{0}> : tensor<i64>
stablehlo.custom_call @xla_python_cpu_callback(%c) {{backend_config = "{0}"}}"""
    assert not layers.compare_layer("StableHLO", text.format(94012345678), text.format(94087654321)).is_change
    assert layers.compare_layer("StableHLO", text.format(1), text.format(2)).is_change


@pytest.mark.parametrize(
    ("text", "file_type"),
    [
        ("def time_it(f):\n    f()\ntime_it(print)", "script"),
        ("class Sim:\n    def time_step(self): ...\nSim().time_step()", "script"),
        ("def test_step(x): ...\nprint(1)", "script"),
        ("class A:\n    def setup(self): ...\n    def time_a(self): ...", "asv"),
        ("def test_a(benchmark): ...", "pytest"),
        ("x = 1\nfor n in (1, 2):\n    t = %timeit -o x\n", "notebook"),
        ("get_ipython().run_line_magic('timeit', 'x')", "notebook"),
        ("x = (7\n% 2)", "script"),
    ],
)
def test_file_type_is_detected_from_definitions(tmp_path, text, file_type):
    (tmp_path / "f.py").write_text(text)
    assert survey_file(tmp_path / "f.py", tmp_path, None)["forms"] == [file_type]
