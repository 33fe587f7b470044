"""Whether an output changed, where a build does not always give the same one."""

import hashlib
import itertools
import random
from types import SimpleNamespace

import pytest
from support import CATALOGUE, ENVIRONMENT, create_series_records

from asv_jax.builds.build import Build
from asv_jax.sampling.file_sampler import SAVED_OUTPUT_COUNT
from asv_jax.sampling.output_check import OutputChecker
from asv_jax.storage.records import Observation, RunInfo
from asv_jax.worker import METHOD_VERSION
from asv_jax.worker.file_types import perturbations

BUILDS = {
    version: Build(ENVIRONMENT, CATALOGUE.find_release(version)) for version in ("0.6.1", "0.6.2", "0.7.0", "0.7.1")
}
SERIES = SimpleNamespace(process_key="whole", case_metadata={"entry": {"key": ""}})


def find_changes(directory, *programs):
    """Return the significant changes. Each program maps a perturbation to the printed output on one build."""
    programs_by_build = dict(zip(BUILDS, programs, strict=False))

    def run_program(build, series=None, perturbation=""):
        text = programs_by_build[build.label](perturbation)
        name = f"{hashlib.sha1(text.encode()).hexdigest()}.txt"
        (directory / name).write_text(text)
        return {"": name}

    observed = [
        Observation(
            RunInfo("0", METHOD_VERSION, False), number, label, 1.0, output={"kept": run_program(BUILDS[label])}
        )
        for label in programs_by_build
        for number in range(SAVED_OUTPUT_COUNT)
    ]
    analysis = SimpleNamespace(series=SERIES, builds=list(programs_by_build), records=create_series_records(observed))
    changes = OutputChecker(SimpleNamespace(output_directory=directory, run_perturbed=run_program)).find_changes(
        analysis, BUILDS
    )
    return [change for change in changes if change.comparison.change]


@pytest.mark.parametrize("lucky_run", range(5))
def test_wrong_result_is_reported_despite_one_correct_run(tmp_path, lucky_run):
    runs = itertools.count()
    (change,) = find_changes(tmp_path, lambda _: "is NaN: True", lambda _: f"is NaN: {next(runs) == lucky_run}")
    assert change.comparison.change == 'it prints "is NaN: True", then "is NaN: False"'


def test_random_value_replacing_a_constant_is_reported_until_reverted(tmp_path):
    rng = random.Random(0)

    def print_constant(_):
        return f"took {rng.random()}\nloss 0.75"

    def print_random(_):
        return f"took {rng.random()}\nloss {rng.random()}"

    (change,) = find_changes(tmp_path, print_constant, print_random, print_random, print_constant)
    assert (change.after, change.undone_in, '"loss 0.75"' in change.comparison.change) == ("0.6.2", "0.7.1", True)


@pytest.mark.parametrize("probability", [0.5, 0.2])
def test_equal_variation_on_both_builds_is_rarely_reported(tmp_path, probability):
    rng = random.Random(0)

    def toss_coin(_):
        return f"heads: {rng.random() < probability}"

    # The three runs of each build can agree by chance, and then no repeats are requested.
    assert sum(bool(find_changes(tmp_path, toss_coin, toss_coin)) for _ in range(300)) <= 6


def test_duration_rounded_to_zero_is_not_a_change(tmp_path):
    assert not find_changes(
        tmp_path,
        lambda _: "took 0.0",
        lambda perturbation: f"took {5.1 if perturbation == perturbations.FAST_CLOCK else 0.3}",
    )


@pytest.mark.parametrize(
    ("references", "wrong_build"),
    [(("1.0", "1.0"), "0.6.2"), (("2.0", "2.0"), "0.6.1"), (("1.0", "2.0"), ""), (("3.0", "3.0"), "")],
)
@pytest.mark.parametrize("reference_perturbation", list(perturbations.REFERENCE_SETTINGS))
def test_shared_reference_identifies_the_wrong_build(tmp_path, reference_perturbation, references, wrong_build):
    def create_program(output, reference):
        return lambda perturbation: f"gradient {reference if perturbation == reference_perturbation else output}"

    (change,) = find_changes(tmp_path, *map(create_program, ("1.0", "2.0"), references))
    assert change.comparison.wrong_build == wrong_build
