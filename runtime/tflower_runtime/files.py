"""Replaces a file in one step, with the permissions that it had, and leaves nothing else behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import reprlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tflower_runtime.errors import InputError
from tflower_runtime.host import IS_LINUX

if sys.platform != "win32":
    import fcntl

_PARTIAL_NAME = re.compile(r"\.tflower-[0-9a-f]{16}\.partial")
_ACCESS_LIST = "system.posix_acl_access"
_DESCRIPTORS = "/proc/self/fd"
_SECONDS_UNTIL_RENAMED = 600
"""On Windows a file is closed for a moment before it is renamed. A judgement with room to spare."""


def require_name(path: Path) -> None:
    """Python raises a ValueError, and no OSError, for a name that no file can have."""
    with contextlib.suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(path):
            return
    raise InputError(f"no file can have the name {reprlib.repr(str(path))}")


@contextlib.contextmanager
def replacing(
    path: Path, mode: int = 0o666, is_durable: bool = True, tidies: bool = True
) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of what that links to, once it is whole.

    It has no name until then, if the file system allows. While it has a name of its own it is
    locked, so a later call can tell that its writer was killed, and removes it.

    Args:
      mode: The permissions, before the umask, if there is no file yet.
      is_durable: Whether it must be whole after a power cut too.
      tidies: Whether it lists the folder for what killed writers left.
    """
    target = Path(os.path.realpath(path))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if tidies:
        _remove_abandoned(target.parent)
    partial = target.with_name(f".tflower-{os.urandom(8).hex()}.partial")
    is_windows = sys.platform == "win32"
    with open(_create_locked(partial, 0o600 if old else mode), "wb") as file:
        try:
            if old and not is_windows:
                _copy_permissions(target, old, file.fileno())
            yield file
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
            if not partial.exists():
                # Python follows the link in /proc only if it is given some folder's descriptor.
                os.link(f"{_DESCRIPTORS}/{file.fileno()}", partial, src_dir_fd=file.fileno())
            if is_windows:
                file.close()
            _rename(partial, target)
        finally:
            if is_windows:
                with contextlib.suppress(OSError):
                    file.close()
            partial.unlink(missing_ok=True)


def _rename(partial: Path, target: Path) -> None:
    if sys.platform == "win32" and target.exists():
        # Unlike a plain rename, this keeps the access list of the old file.
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        if not kernel.ReplaceFileW(str(target), str(partial), None, 0, None, None):
            raise ctypes.WinError(ctypes.get_last_error())
    else:
        partial.replace(target)


def _create_locked(partial: Path, mode: int) -> int:
    """A new file in the folder of `partial`, with no name or else with that one."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    if sys.platform == "win32":
        # There an open file is as good as locked: it can be neither removed nor renamed.
        return os.open(partial, flags | os.O_BINARY, mode)
    if IS_LINUX and os.path.isdir(_DESCRIPTORS):
        # NFS, FAT and most FUSE file systems have no unnamed files.
        with contextlib.suppress(OSError):
            return _locked(os.open(partial.parent, os.O_WRONLY | os.O_TMPFILE, mode))
    while True:
        descriptor = _locked(os.open(partial, flags, mode))
        # Until it was locked, another writer could take it for abandoned.
        if partial.exists():
            return descriptor
        os.close(descriptor)


def _locked(descriptor: int) -> int:
    # On a file system without locks, nothing counts as abandoned either.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _remove_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for name in filter(_PARTIAL_NAME.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):
                _remove_unless_locked(folder / name)


def _remove_unless_locked(partial: Path) -> None:
    if sys.platform == "win32":
        if time.time() - partial.stat().st_mtime > _SECONDS_UNTIL_RENAMED:
            partial.unlink()
        return
    descriptor = os.open(partial, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.unlink(partial)
    finally:
        os.close(descriptor)


def _copy_permissions(source: Path, old: os.stat_result, descriptor: int) -> None:
    """Where the process may not copy them all, fewer users get access, and never more."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    has_group = os.fstat(descriptor).st_gid == old.st_gid
    # The folder may have handed down an access list that the old file did not have.
    if _ACCESS_LIST in _attribute_names(descriptor):
        with contextlib.suppress(OSError):
            os.removexattr(descriptor, _ACCESS_LIST)
    names = _attribute_names(source)
    for name in names if has_group else names - {_ACCESS_LIST}:
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, name, os.getxattr(source, name))
    mode = old.st_mode & 0o777
    if _ACCESS_LIST in names - _attribute_names(descriptor):
        mode &= 0o700
    elif not has_group:
        common = mode & (mode >> 3) & 0o007
        mode = (mode & 0o700) | (common << 3) | common
    # A file system such as FAT has one mode for all of its files.
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, mode)


def _attribute_names(file: Path | int) -> set[str]:
    try:
        return set(os.listxattr(file) if IS_LINUX else ())
    except OSError:
        return set()
