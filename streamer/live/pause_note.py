"""Lets a pause outlast a crash: a file that exists, locked, for as long as a daemon is paused.

A note that nobody has locked was left by a crash. Only a daemon that is set up like the one
that left it takes it over.
"""

import hashlib
import logging
import secrets
from contextlib import ExitStack
from pathlib import Path

from streamer.settings import Settings

log = logging.getLogger(__name__)


class PauseNote:
    def __init__(self, settings: Settings, mode: str) -> None:
        setup = repr((mode, settings.network.control, settings.network.bind, settings.input))
        self._prefix = hashlib.sha256(setup.encode()).hexdigest()[:16]
        self._folder = Path(settings.state_dir) / "paused"
        self._path: Path | None = None
        self._lock = ExitStack()

    def inherit(self) -> bool:
        """Whether this daemon was paused when it crashed."""
        return any(self._hold(path) for path in self._folder.glob(f"{self._prefix}-*.paused"))

    def write(self) -> None:
        if not self._path:
            self._hold(self._folder / f"{self._prefix}-{secrets.token_hex(4)}.paused")

    def remove(self) -> None:
        if path := self._path:
            path.unlink(missing_ok=True)
            self.release()
            path.with_suffix(".lock").unlink(missing_ok=True)

    def release(self) -> None:
        """Leave the note, if there is one, for the next start."""
        self._lock.close()
        self._path = None

    def _hold(self, path: Path) -> bool:
        import filelock  # only a daemon that pauses pays for it

        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(path.with_suffix(".lock"), timeout=0, thread_local=False)
            self._lock.enter_context(lock)
            path.touch()
        except filelock.Timeout:
            return False
        except OSError as error:
            log.warning("This pause would not outlast a crash: %s", error)
            return False
        self._path = path
        return True
