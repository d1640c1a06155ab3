"""Reading and replacing regular files."""

import errno
import os
import secrets
import stat
import threading
from contextlib import suppress
from functools import partial

from toolbus import PermissionDeniedError, ToolError
from toolbus_workers.builtin.files.roots import Roots, link_met

MAX_BYTES = 10 * 1024 * 1024
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_ACL = "system.posix_acl_access"


def read(roots: Roots, path: str) -> bytes:
    with roots.parent_of(path) as (folder, name, _):
        # Look first, because merely opening a device or a FIFO can set something off.
        _check_regular(os.lstat(name, dir_fd=folder), path)
        with open(name, "rb", opener=lambda *_: os.open(name, _READ, dir_fd=folder)) as file:
            # Look again, because the name may have gone to something else meanwhile.
            _check_regular(found := os.fstat(file.fileno()), path)
            _check_size(found.st_size, path)
            data = file.read(MAX_BYTES + 1)
    _check_size(len(data), path)
    return data


def write(roots: Roots, path: str, data: bytes, stop: threading.Event) -> bool:
    """Put `data` in place all at once, unless stopped first. Says whether a file was there."""
    if path.rpartition("/")[2] in ("", ".", ".."):
        raise ToolError(f"{path!r} names a folder. End the path with the file's name.")
    _check_size(len(data), path)
    with roots.parent_of(path, create=True) as (folder, name, _):
        old = _replaceable(folder, name, path)
        attributes = _attributes_of(folder, name) if old else {}
        draft = f".toolbus-{secrets.token_hex(8)}.tmp"
        # The new content of a private file must not be readable even for a moment.
        opener = partial(os.open, mode=0o600 if old else 0o666, dir_fd=folder)
        try:
            with open(draft, "xb", opener=opener) as file:
                file.write(data)
                file.flush()
                if old:
                    _set_attributes(file.fileno(), attributes)
                    _inherit(file.fileno(), old)
                os.fsync(file.fileno())
            if stop.is_set():
                raise ToolError("The call was stopped, and the file is unchanged.")
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
        with suppress(OSError):  # Not every file system can sync a folder.
            os.fsync(folder)
    return old is not None


def _replaceable(folder: int, name: str, path: str) -> os.stat_result | None:
    try:
        old = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    _check_regular(old, path)
    # A rename asks only for the right to change the folder, and root may write anything.
    if not (old.st_mode & 0o222 and os.access(name, os.W_OK, dir_fd=folder)):
        raise PermissionDeniedError(f"{path!r:.200} is write-protected. Write to another file.")
    return old


def _inherit(file: int, old: os.stat_result) -> None:
    """Keep the old file's mode without its set-id bits, and its group and owner where allowed."""
    with suppress(OSError):
        os.fchown(file, -1, old.st_gid)
        os.fchown(file, old.st_uid, -1)
    os.fchmod(file, old.st_mode & 0o777)


def _attributes_of(folder: int, name: str) -> dict[str, bytes]:
    """Without its access list, a file's mode would give its whole group what one user had."""
    with os.fdopen(os.open(name, _READ, dir_fd=folder), "rb") as file:
        kept = (each for each in _names(file.fileno()) if each == _ACL or each.startswith("user."))
        return {each: os.getxattr(file.fileno(), each) for each in kept}


def _set_attributes(file: int, attributes: dict[str, bytes]) -> None:
    if _ACL in _names(file):
        os.removexattr(file, _ACL)  # The folder's default, which the old file need not have had.
    for name, value in attributes.items():
        os.setxattr(file, name, value)


def _names(file: int) -> list[str]:
    """Those of its extended attributes, which Python reads only on Linux."""
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _check_regular(found: os.stat_result, path: str) -> None:
    if stat.S_ISLNK(found.st_mode):
        raise link_met()
    if stat.S_ISDIR(found.st_mode):
        raise ToolError(f"{path!r} is a folder. Use list_files to see the files in it.")
    if not stat.S_ISREG(found.st_mode):
        raise PermissionDeniedError(
            f"{path!r:.200} is a FIFO, socket or device. Only regular files are allowed."
        )


def _check_size(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise PermissionDeniedError(
            f"{size} bytes are too many for {path!r:.200}. "
            f"Only files of up to 10 MB ({MAX_BYTES} bytes) are allowed."
        )
