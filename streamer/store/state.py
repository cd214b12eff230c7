"""The state folder's learned models: one file for each base pool, always replaced whole."""

import gzip
import logging
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamer.crm.pool import MAX_MEMBERS, SSRM, Pool
from streamer.errors import UserError
from streamer.files import STARTER_POOLS, make_private, replacing
from streamer.settings import Settings
from streamer.store.learned import Decision, Learned, count, grown
from streamer.store.pool_file import load_pool

FORMAT = 2
SUFFIX = ".json.gz"  # gzip's checksum catches the flipped bit that would still be valid JSON
MAX_BYTES = 64 * 2**20  # unpacked; the fullest store takes about a third of this
LOG_LENGTH = 2000
LOCK_WAIT_S = 5  # a learner outlives its daemon for as long as its last sequence takes

log = logging.getLogger(__name__)


class _StoreVersion(msgspec.Struct):
    format: int


class _File(_StoreVersion):
    base: str
    features: str
    learned: Learned


def current_pool(settings: Settings) -> Pool:
    """The base pool with what has been learned for it. A bad store must not stop the stream."""
    store = Store(settings.state_dir, load_pool(settings.pool, to_train=False))
    try:
        store.mention_set_aside()
        return grown(store.base, store.read().admitted)
    except (UserError, OSError) as error:
        log.error("Going on without the learned models. %s", error)
        return store.base


class Store:
    """Anyone may read at any time. Whoever changes it does so inside `locked`."""

    def __init__(self, state_dir: Path | str, base: Pool) -> None:
        self.base = base
        self.folder = Path(state_dir) / "learned"
        self.path = self.folder / f"{base.identity}-{base.main}{SUFFIX}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        import filelock

        make_private(self.folder.parent, self.folder)
        try:
            lock = filelock.FileLock(self.folder / "lock", mode=0o600).acquire(LOCK_WAIT_S)
        except filelock.Timeout:
            raise UserError(
                f"Another daemon is learning in {self.folder.parent}. Stop it first."
            ) from None
        with lock:
            for draft in self.folder.glob(".*.tmp"):  # of a writer that was killed
                draft.unlink()
            yield

    def read(self) -> Learned:
        if not self.path.exists():
            return Learned()
        file = _load(self.path)
        if (file.base, file.features) != (self.base.identity, self.base.main):
            raise UserError(f"{self.path} belongs to another base pool. Move it away.")
        if not self.fits(file.learned.admitted) or not self.fits(file.learned.waiting):
            raise _damaged(self.path, "its models do not fit the base pool")
        return file.learned

    def write(self, learned: Learned, decisions: Iterable[Decision] = ()) -> None:
        """The models and the log change together, or not at all."""
        dated = [_for_the_log(decision) for decision in decisions]
        learned = msgspec.structs.replace(learned, log=(*learned.log, *dated)[-LOG_LENGTH:])
        _save(_File(FORMAT, self.base.identity, self.base.main, learned), self.path)

    def forget(self, *speakers: str) -> tuple[int, int]:
        """Also from what is set aside. Returns how many models and decisions went."""
        models = decisions = 0
        for path, file in [(path, _load(path)) for path in self.files()]:
            before, after = file.learned, file.learned.without(speakers)
            models += count(m for m in before.admitted + before.waiting if m.speaker in speakers)
            decisions += len(before.log) - len(after.log)
            if after != before:
                _save(msgspec.structs.replace(file, learned=after), path)
        return models, decisions

    def fits(self, models: tuple[SSRM, ...], most: int = MAX_MEMBERS) -> bool:
        sizes = Counter((model.dimension, model.view) for model in models)
        return all(
            0 < len(self.base.of(*group)) <= most - size for group, size in sizes.items()
        ) and all(
            model.origin == "machine"
            and model.weights.shape == (self.base.spaces[model.view].size,)
            and np.isfinite(model.weights).all()
            and np.isfinite(model.bias)
            for model in models
        )

    def files(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{SUFFIX}"))

    def mention_set_aside(self) -> None:
        if not (others := [path for path in self.files() if path != self.path]):
            return
        flags = {
            Store(self.folder.parent, load_pool(file, to_train=False)).path: f"`--pool {name}`"
            for name, file in STARTER_POOLS.items()
        }
        for path in others:
            log.warning(
                "Models learned for another base pool are set aside in %s. They return with %s.",
                path,
                flags.get(path, "their pool"),
            )


def _for_the_log(decision: Decision) -> Decision:
    """JSON would turn NaN into null, and the whole store would then not open."""
    figures = {name: value for name, value in decision.figures.items() if np.isfinite(value)}
    return msgspec.structs.replace(decision, figures=figures, t=time.time())


def _save(file: _File, path: Path) -> None:
    text = msgspec.json.encode(file, enc_hook=np.ndarray.tolist)
    with replacing(path) as draft:
        draft.write(gzip.compress(text, compresslevel=1))


def _load(path: Path) -> _File:
    try:
        with gzip.open(path) as packed:
            text = packed.read(MAX_BYTES)
        if (version := msgspec.json.decode(text, type=_StoreVersion).format) > FORMAT:
            raise UserError(f"{path} is a store of format {version}. Upgrade Affect Streamer.")
        file = msgspec.json.decode(text, type=_File)
        return _from_format_1(file) if version == 1 else file
    except (gzip.BadGzipFile, zlib.error, EOFError, RecursionError, ValueError) as error:
        raise _damaged(path, error) from None


def _from_format_1(file: _File) -> _File:
    """Its models all read the main view, and did not name it by its id."""
    admitted, waiting = (
        tuple(replace(model, view=file.features) for model in models)
        for models in (file.learned.admitted, file.learned.waiting)
    )
    return _File(FORMAT, file.base, file.features, Learned(admitted, waiting, file.learned.log))


def _damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it from a backup, or delete it.")
