"""Hints for the errors that a tracked file can exit with."""

import re

# By import name. Any other import name may belong to an unrelated package on the index.
DISTRIBUTIONS = {
    **{name: name for name in ("blackjax", "chex", "diffrax", "distrax", "einops", "equinox", "flatbuffers", "flax")},
    **{name: name for name in ("h5py", "jaxtyping", "lineax", "matplotlib", "numpyro", "optax", "optimistix")},
    **{name: name for name in ("pandas", "rich", "torch", "tqdm", "transformers", "wandb")},
    "absl": "absl-py",
    "cv2": "opencv-python",
    "haiku": "dm-haiku",
    "hydra": "hydra-core",
    "ml_collections": "ml-collections",
    "orbax": "orbax-checkpoint",
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "pyyaml",
}
# The errors that a view gives for a write to a read-only path, and for any access to a blocked one.
_PROTECTED_PATH_ERROR = re.compile("Permission denied|Read-only file system|Too many levels of symbolic links")


def find_hint(error: str) -> str:
    """Return the hint for the message `error`, or an empty string."""
    if missing := re.search(r"No module named '(\w+)", error):
        if distribution := DISTRIBUTIONS.get(missing[1]):
            return f"Add the library that has {missing[1]}, with --with {distribution}."
        return f"Add the package that provides {missing[1]} with --with PACKAGE, or your own checkout with --with ."
    if _PROTECTED_PATH_ERROR.search(error):
        return "Your files are protected while it runs. To let it use a directory as it is, add --share DIRECTORY."
    return "Give it longer with --timeout." if "timed out after" in error else ""
