"""Operations on a timeline: a list of builds in the order in which they are compared."""

import secrets
from collections.abc import Iterable
from itertools import count

from asv_jax.builds.base import compute_digest
from asv_jax.builds.spec import BuildSpec


def assign_indices(specs: Iterable[BuildSpec], indices: Iterable[int] | None = None) -> list[BuildSpec]:
    """Return a timeline in the order of `specs`. Releases become variants too, so that all of it sorts by index."""
    return [spec.create_variant(index=index) for spec, index in zip(specs, indices or count(), strict=False)]


def compute_timeline_key(timeline: Iterable[BuildSpec]) -> str:
    """Return a key that identifies a timeline of variants, or an empty string for releases."""
    variants = [spec for spec in timeline if spec.is_variant]
    if any(spec.overrides.environment and spec.overrides.environment.installed_releases for spec in variants):
        return secrets.token_hex(6)  # the interpreters may have changed since an earlier run
    identities = [(spec.label, spec.index, spec.version) for spec in variants]
    changes = [(spec.overlay.wheels, spec.overrides.requirements, spec.overrides.variables) for spec in variants]
    return compute_digest(identities, changes) if variants else ""


def get_baseline_labels(timeline: Iterable[BuildSpec]) -> dict[str, str]:
    """Return the baseline of each build that is compared with that baseline alone."""
    return {spec.label: spec.baseline_label for spec in timeline if spec.baseline_label}


def split_comparison_sequences(timeline: list[BuildSpec]) -> list[list[BuildSpec]]:
    """Return the main sequence of builds, and then each build that has a baseline of its own, after that baseline."""
    baselines, by_label = get_baseline_labels(timeline), {spec.label: spec for spec in timeline}
    main = [spec for spec in timeline if spec.label not in baselines]
    pairs = [[by_label[baseline], by_label[label]] for label, baseline in baselines.items() if baseline in by_label]
    return [main, *pairs]
