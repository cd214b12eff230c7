"""Offline work spread over the cores, with progress."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from streamer.dumps import forbid_core_dumps
from streamer.progress import progress

Result = TypeVar("Result")
Advance: TypeAlias = Callable[[float], None]

WORTH_PROCESSES_S = 150  # less audio than this is done before the workers have started
WORTH_A_CHILD_S = 90
SHOW_EVERY_S = 0.25


def unheeded(_seconds: float) -> None:
    """The Advance of work whose progress nobody watches."""


def in_parallel(
    work: Callable[..., Result],
    calls: Sequence[tuple[Any, ...]],
    title: str,
    audio_s: float,
    cost: float = 1,
) -> list[Result]:
    """`work(*call, advance)` for each call, in order.

    `work` tells `advance` of each piece that it finishes, in seconds that add up to `audio_s`.
    `cost` is that of each second, where extracting its features costs 1.
    """
    with progress(title, audio_s) as advance:
        if len(calls) < 2 or audio_s * cost < WORTH_PROCESSES_S:
            return [work(*call, advance) for call in calls]
        # The workers count in a mapped file, so that even two long recordings show progress.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            done = np.memmap(Path(folder, "done"), float, "w+", shape=len(calls))
            finished = threading.Event()
            watcher = threading.Thread(target=_watch, args=(done, advance, finished))
            watcher.start()
            try:
                return _spread(work, calls, done)
            finally:
                finished.set()
                watcher.join()


def worth_a_second_core(audio_s: float) -> bool:
    """For one recording, while nothing else runs."""
    return audio_s > WORTH_A_CHILD_S and cores() > 1


def cores() -> int:
    """Those that this process may use."""
    from joblib import cpu_count

    return int(cpu_count())


def _spread(
    work: Callable[..., Result], calls: Sequence[tuple[Any, ...]], done: Any
) -> list[Result]:
    from joblib import Parallel, delayed

    workers = Parallel(min(cores(), len(calls)), max_nbytes=None, initializer=forbid_core_dumps)
    return list(
        workers(delayed(work)(*call, partial(_count, done, i)) for i, call in enumerate(calls))
    )


def _count(done: Any, index: int, amount: float) -> None:
    done[index] += amount


def _watch(done: Any, advance: Advance, finished: threading.Event) -> None:
    shown = 0.0
    while not finished.wait(SHOW_EVERY_S):
        total = float(done.sum())
        advance(total - shown)
        shown = total
