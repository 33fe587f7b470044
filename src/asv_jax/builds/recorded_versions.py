"""The catalogue's second file: the versions that each release resolved to as of its date, on Linux for x86-64.

They serve an index that has no upload times, and they still hold when one of them has been yanked.
By release and kind of build, each entry maps the Pythons that resolve alike to their pins.
"""

import json
from functools import cache
from pathlib import Path

from asv_jax.builds.spec import BuildSpec
from asv_jax.system.files import write_atomically

VERSIONS_PATH = Path(__file__).with_name("catalogue-versions.json")

Versions = dict[str, str]  # by package
Entries = dict[str, dict[str, str]]  # as in {"0.4.30 cuda12": {"3.11 3.12": "jax==0.4.30 jaxlib==0.4.30"}}


@cache
def _load_entries() -> Entries:
    return dict(json.loads(VERSIONS_PATH.read_bytes()))


def format_entry_key(release: BuildSpec, cuda_major: int | None) -> str:
    return f"{release.version} {f'cuda{cuda_major}' if cuda_major else 'cpu'}"


def read_recorded_versions(release: BuildSpec, python: str, cuda_major: int | None) -> Versions | None:
    minor = ".".join(python.split(".")[:2])
    for pythons, pins in _load_entries().get(format_entry_key(release, cuda_major), {}).items():
        if minor in pythons.split():
            return dict(pin.split("==") for pin in pins.split())
    return None


def list_nvidia_packages() -> list[str]:
    pins = (pin for entry in _load_entries().values() for group in entry.values() for pin in group.split())
    return sorted({pin.partition("==")[0] for pin in pins if pin.startswith("nvidia-")})


def create_entry(by_python: dict[str, Versions]) -> dict[str, str]:
    pythons: dict[str, list[str]] = {}
    for python, versions in by_python.items():
        pythons.setdefault(" ".join(map("==".join, versions.items())), []).append(python)
    return {" ".join(group): pins for pins, group in pythons.items()}


def write_entries(entries: Entries) -> None:
    write_atomically(VERSIONS_PATH, json.dumps(entries, indent=1) + "\n")
