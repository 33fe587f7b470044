"""`make pack`: one archive with all that a node without a network needs beyond Python and JAX."""

import argparse
import shutil
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from asv_jax.builds import tools
from asv_jax.builds.pinned import MEMRAY_REQUIREMENT
from asv_jax.builds.requirements import parse_package_name
from asv_jax.builds.updating import get_target_options

ROOT = Path(__file__).parent.parent
PACK_NAME = "asv-jax-pack"
PYTHON_VERSIONS = ["3.12", "3.13", "3.14", "3.15"]  # an offline node keeps the Python that its JAX came with
# For installing releases and for Slurm. JAX brings NumPy. SciPy, for the sparse workloads, has its own directory.
EXCLUDED_PACKAGES = {"uv", "pypi-simple", "submitit", "numpy", "scipy"}


def install_packages(directory: Path, options: list[str], *requirements: str) -> None:
    tools.run_uv("pip", "install", f"--target={directory}", *options, *requirements, action="fill the pack")
    # Scripts and direct_url.json would name this machine's paths.
    for path in (directory / "bin", *directory.glob("scipy/**/tests")):
        shutil.rmtree(path, ignore_errors=True)
    for origin in directory.glob("*.dist-info/direct_url.json"):
        origin.unlink()


def populate_pack(directory: Path, python: str, processor: str) -> None:
    options = [*get_target_options(python, f"{processor}-manylinux_2_28"), "--link-mode=copy"]
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    install_packages(
        directory / "site",
        options,
        *(text for text in dependencies if parse_package_name(text) not in EXCLUDED_PACKAGES),
    )
    install_packages(directory / "site", [*options, "--no-deps"], MEMRAY_REQUIREMENT)
    # Our own code suits the older Pythons too, though only the pack is offered for them.
    own_options = [f"--python={sys.executable}", "--link-mode=copy", "--no-deps", "--refresh-package=asv-jax"]
    install_packages(directory / "site", own_options, str(ROOT))
    install_packages(directory / "spare", [*options, "--no-deps"], "scipy")
    shutil.copytree(ROOT / "benchmarks", directory / "benchmarks", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "asv.conf.json", directory)
    for command in (directory / "asv", directory / "asv-jax"):
        command.write_text((ROOT / "pack/launcher.sh").read_text().replace("@PYTHON@", python))
        command.chmod(0o755)


def clear_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", default=PYTHON_VERSIONS[-1], choices=PYTHON_VERSIONS, help="the version of the node's Python"
    )
    parser.add_argument("--processor", default="x86_64", choices=["x86_64", "aarch64"])
    parser.add_argument("--into", type=Path, default=ROOT / "dist")
    arguments = parser.parse_args()
    archive = arguments.into / f"{PACK_NAME}.tar.xz"
    arguments.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch_directory:
        populate_pack(Path(scratch_directory, PACK_NAME), arguments.python, arguments.processor)
        with tarfile.open(archive, "w:xz", preset=0) as tar_file:  # a higher preset takes minutes
            tar_file.add(Path(scratch_directory, PACK_NAME), PACK_NAME, filter=clear_owner)
    megabytes = archive.stat().st_size / 1e6
    print(f"Wrote {archive} ({megabytes:.0f} MB), for Python {arguments.python} on {arguments.processor}.")


main()
