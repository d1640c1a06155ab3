"""The guard that keeps every path inside the roots.

A path is first resolved to one without links or `..`, which must lie in a root. It is then opened
one name at a time, each from its parent's descriptor and none through a link. So a link that is
swapped in after the check makes the opening fail, wherever it points.
"""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from toolbus import NotFoundError, PermissionDeniedError, ToolError, TransientError
from toolbus_workers.builtin.files.names import meant, spelled

_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


class Roots:
    def __init__(self, folders: Sequence[Path], deny: Sequence[str] = ()) -> None:
        """`folders` are absolute, and have no links in them. `deny` has globs for names."""
        self._deny = [glob.casefold() for glob in deny]
        self._folders = folders
        self.names = [spelled(folder) for folder in folders]

    def denies(self, name: str) -> bool:
        # Some disks ignore case.
        return any(fnmatchcase(name.casefold(), glob) for glob in self._deny)

    def name_of(self, real: Path) -> str:
        """The short spelling that leads an agent to a path."""
        first = self._folders[0]
        return spelled(real.relative_to(first) if real.is_relative_to(first) else real)

    @contextmanager
    def parent_of(self, path: str, create: bool = False) -> Iterator[tuple[int, str, Path]]:
        """A descriptor of the folder that holds `path`, its name there, and its real path.

        The name must be used without following links. An OSError in the block is explained.
        """
        try:
            root, real = self._locate(path)
            *parents, name = real.relative_to(root).parts or (".",)
            folder = open_folder(str(root))
            try:
                for parent in parents:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(parent, dir_fd=folder)
                    above, folder = folder, open_folder(parent, folder)
                    os.close(above)
                yield folder, name, real
            finally:
                os.close(folder)
        except OSError as error:
            raise self._explained(error, path) from None

    def _locate(self, path: str) -> tuple[Path, Path]:
        try:
            real = Path(os.path.realpath(self._folders[0] / meant(path)))
        except (OSError, RecursionError):  # A link changed while it was read, or there is no end.
            raise link_met() from None
        holders = [root for root in self._folders if real.is_relative_to(root)]
        if not holders:
            raise self._refusal(f"{path!r:.200} leads outside the roots")
        # The innermost, because a folder that was named as a root is meant to be used.
        if denied := next(filter(self.denies, real.relative_to(max(holders)).parts), None):
            raise PermissionDeniedError(
                f"{spelled(denied)!r} is off limits: `deny` in the worker's config keeps out "
                "credentials and the like. Use another file."
            )
        # The outermost, because the folders on the way to an inner root can be swapped as well.
        return min(holders), real

    def _refusal(self, problem: str) -> PermissionDeniedError:
        return PermissionDeniedError(f"{problem}. Use a path inside {' or '.join(self.names)}.")

    def _explained(self, error: OSError, path: str) -> Exception:
        problem = f"{path!r:.200}: {error.strerror}"
        if error.errno == errno.ENOENT:
            start = "" if path.startswith("/") else f" A relative path starts in {self.names[0]}."
            return NotFoundError(f"{problem}.{start} Use list_files to see what there is.")
        if error.errno == errno.ELOOP:
            return self._refusal(f"{path!r:.200} has a link that loops, or that has just changed")
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return PermissionDeniedError(f"{problem}. The worker's own rights apply in the roots.")
        if error.errno in _PASSING:
            return TransientError(problem)
        return ToolError(f"{problem}.")


def open_folder(name: str, parent: int | None = None) -> int:
    try:
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except NotADirectoryError:
        # Linux gives this error for a link too.
        if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            raise link_met() from None
        raise


def link_met() -> OSError:
    """The error for a link where the check saw none."""
    return OSError(errno.ELOOP, os.strerror(errno.ELOOP))
