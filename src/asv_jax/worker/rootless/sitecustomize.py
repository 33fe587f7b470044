"""Lets Python rename a directory in a rootless overlay, where the kernel fails with EXDEV.

This file's directory is on the path only of processes that run in such an overlay.
"""

import errno
import os
from typing import Any

_rename = os.rename


def _rename_or_copy(src: Any, dst: Any, **options: Any) -> None:
    try:
        _rename(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options or not os.path.isdir(src):  # noqa: PTH112 - pathlib is slow to import
            raise
        import shutil

        if os.path.lexists(dst):
            os.rmdir(dst)  # noqa: PTH106 - fails unless it is empty, as renaming onto it would
        shutil.copytree(src, dst, symlinks=True)
        shutil.rmtree(src)


os.rename = os.replace = _rename_or_copy
