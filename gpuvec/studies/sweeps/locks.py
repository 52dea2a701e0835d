"""Keeps two processes from computing the same rows of one folder.

The locks are on ranges of bytes in an empty file, so the system frees them however a process ends.
"""

import errno
import fcntl
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuvec.studies.sweeps.shards import MAX_SHARDS, Shard

NAME = "_lock"
_TO_THE_END = 0


class Locks:
    def __init__(self, folder: Path) -> None:
        self._file, self._supported = (folder / NAME).open("ab+"), True

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def manifest(self) -> Iterator[None]:
        """Held while it is read and written again."""
        self._lock(fcntl.LOCK_EX, 0, 1)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN, 0, 1)

    def alone(self) -> bool:
        """Whether no shard is running."""
        free = self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _TO_THE_END)
        self._lock(fcntl.LOCK_UN, 1, _TO_THE_END)
        return free

    def claim(self, shard: Shard) -> bool:
        """Fails if this shard is running, or any shard out of another number of them.

        Each number of shards has a range, in which a shard owns one byte. It shares all the rest
        of the file with its siblings, which leaves no byte for others to own.
        """
        first, shared = shard.of * MAX_SHARDS, fcntl.LOCK_SH | fcntl.LOCK_NB
        return (
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, first + shard.number, 1)
            and self._lock(shared, 1, first - 1)
            and self._lock(shared, first + shard.of, _TO_THE_END)
        )

    def _lock(self, how: int, start: int, length: int) -> bool:
        try:
            if self._supported:
                fcntl.lockf(self._file, how, length, start)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            self._supported = False
            warnings.warn(
                f"{self._file.name}: this file system has no locks ({error.strerror}), so take "
                "care not to run the same rows twice at once",
                stacklevel=1,
            )
        return True
