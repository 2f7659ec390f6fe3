"""The files that hold each profile's replay history. Their contents are `FingerprintHistory.to_bytes`."""

import contextlib
from collections.abc import Container, Iterator
from pathlib import Path

from edgeverify.common.atomic import sync_directory, write_atomically
from edgeverify.common.directory_lock import lock_directory
from edgeverify.common.errors import EdgeVerifyError

_HISTORY_SUFFIX = ".history"
_CORRUPT_SUFFIX = ".corrupt"


class ReplayFiles:
    """The directory `replay` of `state_directory`. Writes require `acquire_write_lock`, and reads take no lock.

    It is separate from the profiles, so that a history outlives the replacement of its profile's takes.
    """

    def __init__(self, state_directory: Path) -> None:
        self.directory = state_directory / "replay"

    def get_path(self, name: str) -> Path:
        """Return the path of the history of the normalized profile name `name`."""
        return self.directory / f"{name}{_HISTORY_SUFFIX}"

    def get_version(self, name: str) -> object:
        """Return a value that changes whenever the history of `name` does."""
        try:
            stat = self.get_path(name).stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_ctime_ns, stat.st_size

    @contextlib.contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Create the directory if necessary and lock it against other writers. An OSError becomes `EdgeVerifyError`."""
        with contextlib.ExitStack() as stack:
            try:
                if not self.directory.is_dir():
                    self.directory.mkdir(mode=0o700, exist_ok=True)
                    sync_directory(self.directory.parent)
                stack.enter_context(lock_directory(self.directory))
                yield
            except OSError as error:
                raise EdgeVerifyError(
                    f"cannot store the replay history in {self.directory} ({error.strerror}): "
                    "check its free space and permissions"
                ) from None

    def write_history(self, name: str, data: bytes, is_replacing_corrupt: bool) -> None:
        """Replace the history of `name` atomically. A corrupt one is kept, in case a later release wrote it."""
        path = self.get_path(name)
        for partial_path in self.directory.glob(".*.partial"):  # left by a power loss
            partial_path.unlink()
        if is_replacing_corrupt:
            with contextlib.suppress(FileNotFoundError):
                path.replace(path.with_suffix(_CORRUPT_SUFFIX))
        write_atomically(path, data)

    def remove_orphans(self, profile_names: Container[str]) -> None:
        """Delete every file that belongs to none of `profile_names`. Takes the write lock."""
        if self.directory.is_dir():
            with self.acquire_write_lock():
                for path in self.directory.iterdir():
                    if path.stem not in profile_names and not path.is_dir():
                        path.unlink()
                sync_directory(self.directory)
