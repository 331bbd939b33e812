"""What a fork must not hand to the child."""

import os
from contextlib import suppress

from . import _native
from ._values import Path

# The state directories that this process has opened, and their lock files. Both are locked.
_LOCKS: set[str] = set()


def keep_from_children(directory: Path) -> None:
    """A child that outlived a killed parent would otherwise keep the directory locked."""
    path = os.path.abspath(directory)
    _LOCKS.update((path, os.path.join(path, "lock")))


def _start_child() -> None:
    _native.after_fork(is_child=True)
    locks = {_identity(path) for path in _LOCKS} - {None}
    for descriptor in map(int, os.listdir("/dev/fd") if locks else []):
        if _identity(descriptor) in locks:
            os.close(descriptor)
    _LOCKS.clear()


def _identity(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(is_child=False),
        after_in_child=_start_child,
    )
