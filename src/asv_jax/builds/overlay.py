"""Overlays another JAX or jaxlib on an installed release, through a directory that is prepended to `sys.path`."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from asv_jax.builds import tools
from asv_jax.builds.base import Installation, inspect_interpreter
from asv_jax.builds.git import Commit, Repository
from asv_jax.system.files import create_scratch_directory


@dataclass(frozen=True)
class SourceTree:
    """JAX's `jax/` directory, from a commit or a working copy."""

    label: str
    read_archive: Callable[[], bytes] = field(compare=False, repr=False)  # returns a zip archive
    repository: Repository | None = field(default=None, compare=False)
    commit: Commit | None = field(default=None, compare=False)
    is_edited: bool = field(default=False, compare=False)  # since that commit


@dataclass(frozen=True)
class Overlay:
    tree: SourceTree | None = None
    wheels: tuple[str, ...] = ()  # requirements, which are installed without their dependencies
    index: str = field(default="", repr=False)  # for nightlies

    def __bool__(self) -> bool:
        return bool(self.tree or self.wheels)

    def _list_requirements(self, base: Installation) -> list[str]:
        """Return `wheels` and matching CUDA plugins, which work only with the jaxlib of the same version."""
        version = next((text.removeprefix("jaxlib==") for text in self.wheels if text.startswith("jaxlib==")), None)
        plugins = [name for name in base.packages if re.fullmatch(r"jax-cuda\d+-.*", name)]
        return [*self.wheels, *(f"{name}=={version}" for name in plugins if version)]

    @contextmanager
    def apply_to(self, base: Installation) -> Iterator[Installation]:
        with create_scratch_directory() as directory:
            packages = dict(base.packages)
            if self.wheels:
                options = [f"--python={base.python}", f"--target={directory}", "--no-deps", "--compile-bytecode"]
                wheels = self._list_requirements(base)
                tools.run_uv("pip", "install", *options, *wheels, action="install the wheel", first_index=self.index)
                packages |= inspect_interpreter(base.python, str(directory)).packages
            if self.tree:
                zipfile.ZipFile(io.BytesIO(self.tree.read_archive())).extractall(directory)
                tools.compile_bytecode(base.python, directory / "jax")
                packages["jax"] = self.tree.label
            overlaid = {name: str(directory) for name in base.module_directories if (directory / name).exists()}
            directories = base.module_directories | overlaid
            yield replace(base, packages=packages, overlay_directory=str(directory), module_directories=directories)
