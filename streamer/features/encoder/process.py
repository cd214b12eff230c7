"""The encoder in a process of its own, where neither its work nor a crash can touch a reading."""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from streamer.errors import UserError
from streamer.units import Floats, Samples

# -P: a folder called `streamer` where the daemon was started is not ours.
COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import serve; serve()")
NICENESS = 5  # below the daemon, above the learner


class EncoderProcess:
    """Calls functions in a child, one at a time. The child ends when this process does."""

    def __init__(self) -> None:
        self._child = subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._requests = cast(IO[bytes], self._child.stdin)
        self._replies = cast(IO[bytes], self._child.stdout)
        self.pid = self._child.pid

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            _send((function, arguments), self._requests)
            reply = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._child.wait()
            raise ChildProcessError(f"The encoder's process ended with status {status}.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._replies.close()
        with suppress(OSError):  # a request was left half sent
            self._requests.close()


# What the child is asked to do. The libraries are imported here, so that only the child pays.


def prepare(weights: str, graph: Path) -> None:
    from streamer.features.encoder.weights import write_graph

    write_graph(weights, graph)


def moments(graph: Path, window: Samples, frames: int) -> Floats:
    from streamer.features.encoder.network import load_network

    return load_network(graph).moments(window, frames)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    if sys.platform != "win32":
        os.nice(NICENESS)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("streamer").setLevel(logging.INFO)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent is gone
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = function(*arguments)
            except (UserError, OSError) as error:
                reply = error
            _send(reply, replies)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
