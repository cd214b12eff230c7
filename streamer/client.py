"""A client for Affect Streamer. It needs only pyzmq and Python 3.10: copy it into your project.

    with Client("tcp://127.0.0.1:5599") as voice:
        onset = voice.now()
        voice.marker("stimulus")
        ...
        reading = voice.latest()                     # None unless it is fresh
        summary = voice.summary(onset, voice.now())

Every time that you give or get, `t_local` included, is on your own clock: `voice.now()`.
"""

from __future__ import annotations

import json
import logging
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import zmq

READINGS_PORT, CONTROL_PORT = 5599, 5600
SCHEMA_VERSION = 1
FRAME_S = 0.04
HISTORY_S = 3600  # how far back `summary` reaches
BACKLOG = 15_000  # unread messages for each iterator, and unread events; the oldest give way
MARKER_PATIENCE_S = 10.0  # in the queue; long enough for the daemon to restart
SYNC_EVERY_S = 5.0
SYNC_ROUND_TRIPS = 8
MAX_DRIFT = 500e-6  # between two computers' clocks
_LOOPBACK = ("tcp://127.", "tcp://localhost:", "tcp://[::1]:")

KeyFile: TypeAlias = "str | os.PathLike[str] | None"

log = logging.getLogger("streamer.client")


class StreamerError(Exception):
    """The daemon did not answer or refused a command, or an address or key is wrong."""


class Message(dict[str, Any]):
    """A reading, status or event, with `topic` and `t_local` added. Fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Summary(NamedTuple):
    arousal: float | None  # the mean over speech; None without any
    valence: float | None
    speech_s: float
    frames_lost: int  # never received, or the device had no input


class _Frame(NamedTuple):
    """What `summary` needs of a reading."""

    t_local: float
    run: int
    seq: int
    heard: bool
    speech: bool
    arousal: float | None
    valence: float | None


class Client:
    """One device's stream, received on a thread, so that it does not matter when you look.

    address: where the device publishes, such as "tcp://lab-pi:5599" or just "lab-pi".
    control: its control socket. Needed only behind a tunnel; the stream tells us otherwise.
    key:     a file from `affect-streamer keys`, if the device uses keys.
    clock:   your clock, in seconds, such as `psychopy.core.getTime`. It must never be reset.
    wait:    raise StreamerError unless the stream arrives in this many seconds. 0 does not wait.
    """

    def __init__(
        self,
        address: str = "127.0.0.1",
        *,
        control: str | None = None,
        key: KeyFile = None,
        clock: Callable[[], float] = time.perf_counter,
        wait: float = 5.0,
    ) -> None:
        self.address = endpoint(address, READINGS_PORT)
        self.now = clock
        self.status: Message | None = None  # the latest; one comes every second
        self.restarts = 0  # of the daemon, since we first heard it
        self.offset = 0.0  # the device's `t_mono` minus your clock
        self.round_trip: float | None = None  # `offset` is right to half of this; None: unmeasured

        self._key = key
        self._control_given = control is not None
        self._control = Control(control, key) if control else None
        self._run: str | None = None
        self._offset_floor = (-math.inf, 0.0)  # and when it was set
        self._settled = False  # whether `offset` can be trusted for this run
        self._sync_due = -math.inf
        self._latest: Message | None = None
        self._history: deque[_Frame] = deque(maxlen=round(HISTORY_S / FRAME_S))
        self._events: deque[Message] = deque(maxlen=BACKLOG)
        self._inboxes: weakref.WeakKeyDictionary[Iterator[Message], deque[Message]]
        self._inboxes = weakref.WeakKeyDictionary()
        self._changed = threading.Condition()
        self._closed = False

        subscriber = _connect(zmq.SUB, self.address, key)
        subscriber.subscribe(b"")
        # One thread sends every command, so they arrive in order and `marker` need not wait.
        self._commands = ThreadPoolExecutor(1, "affect-commands")
        self._thread = threading.Thread(target=self._receive, args=(subscriber,), daemon=True)
        self._thread.start()
        if wait and not self.wait_ready(wait):
            self.close()
            raise StreamerError(_no_answer(self.address, key))

    # Readings

    def latest(self, max_age: float = 0.5) -> Message | None:
        """The newest reading, or None if its sound is over `max_age` seconds old. Never blocks."""
        reading = self._latest
        if reading and self._settled and -max_age <= self.age(reading) <= max_age:
            return reading
        return None

    def age(self, message: Message) -> float:
        """Seconds since a reading's sound reached the microphone, or since an event."""
        return self.now() + self.offset - float(message["t_mono"])

    def __iter__(self) -> Iterator[Message]:
        """Every reading from now until `close`, across restarts of the daemon."""
        return (message for message in self.messages() if message["topic"] == "affect")

    def messages(self) -> Iterator[Message]:
        """Every reading, status and event from now until `close`."""
        inbox: deque[Message] = deque(maxlen=BACKLOG)

        def drain() -> Iterator[Message]:
            while inbox or not self._closed:
                # In steps, because Windows cannot interrupt an endless wait with Ctrl-C.
                if self._wait_for(lambda: bool(inbox), 0.5):
                    yield inbox.popleft()

        iterator = drain()
        with self._changed:
            self._inboxes[iterator] = inbox
        return iterator

    def events(self) -> list[Message]:
        """The events since the last call. Kind "restart" says that the daemon restarted."""
        return [self._events.popleft() for _ in range(len(self._events))]

    def summary(self, t0: float, t1: float | None = None, wait: float = 1.0) -> Summary:
        """The sound from `t0` to `t1` (default: now). Waits up to `wait` s past `t1` for it."""
        now = self.now()
        t1 = now if t1 is None else t1
        if not now - HISTORY_S <= t0 <= t1 <= now + 60:
            raise ValueError(f"Give t0 <= t1 from the last {HISTORY_S} s, as `now()` tells time.")
        history = self._history
        self._wait_for(lambda: bool(history) and history[-1].t_local >= t1, max(t1 - now, 0) + wait)
        with self._changed:
            recent = list(takewhile(lambda frame: frame.t_local >= t0, reversed(history)))
        return _summarise([frame for frame in reversed(recent) if frame.t_local < t1], t0, t1)

    def wait_ready(self, timeout: float) -> bool:
        """Wait until the stream has arrived and the clocks are compared. Says whether they are."""
        return self._wait_for(lambda: self._settled, timeout)

    # Commands

    def marker(self, label: str | int, t: float | None = None) -> Future[Message]:
        """Mark the time `t` (default: now). Returns at once; a failure is logged as a warning."""

        when = self.now() if t is None else t
        expiry = time.monotonic() + MARKER_PATIENCE_S

        def send() -> Message:
            if time.monotonic() > expiry:  # or a dead daemon would cost a timeout for every one
                raise StreamerError(f"{self.address} is not keeping up, or is down.")
            return self._send("marker", when, label=label)

        def report(sent: Future[Message]) -> None:
            if error := sent.exception():
                log.warning("The marker %r may be lost: %s", label, error)

        sent = self._commands.submit(send)
        sent.add_done_callback(report)
        return sent

    def pause(self) -> None:
        """Analyse no sound from now until `resume`."""
        self.command("pause", self.now())

    def resume(self) -> None:
        self.command("resume", self.now())

    def new_speaker(self) -> str:
        """Forget the voice heard so far. Returns the new speaker's id."""
        return str(self.command("new_speaker").speaker)

    def freeze(self) -> str:
        """Keep the models as they are until `thaw`. Returns their identity."""
        return str(self.command("freeze").pool)

    def thaw(self) -> None:
        self.command("thaw")

    def record(self, name: str | None = None) -> str:
        """Start recording readings and events. Returns the recording's folder on the device."""
        return str(self.command("record", name=name).folder)

    def stop_recording(self) -> None:
        self.command("stop_recording")

    def command(self, cmd: str, t: float | None = None, **arguments: Any) -> Message:
        """Send any command and wait for its reply. Raises StreamerError if it fails."""
        return self._commands.submit(self._send, cmd, t, **arguments).result()

    def close(self) -> None:
        """Deliver the markers that are still on their way, then disconnect."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._commands.shutdown()
        if self._control:
            self._control.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or condition(), timeout)
            return condition()

    # The receiving thread

    def _receive(self, subscriber: zmq.Socket[bytes]) -> None:
        with subscriber:
            while not self._closed:
                if not subscriber.poll(200):
                    continue
                frame, arrived = subscriber.recv(), self.now()
                try:
                    topic, text = frame.decode().split(" ", 1)
                    message = Message(json.loads(text), topic=topic)
                    known = message["v"] == SCHEMA_VERSION
                except (ValueError, KeyError, TypeError):
                    known = False
                if not known:
                    log.error("%s is not an Affect Streamer of this version.", self.address)
                    return
                with self._changed:
                    self._take(message, arrived)
                    self._changed.notify_all()

    def _take(self, message: Message, arrived: float) -> None:
        if message.run != self._run:
            self._begin_run(message, arrived)
        if message.topic != "event":  # a marker may be dated ahead
            self._bound_offset(message.t_mono - arrived, arrived)
        message["t_local"] = message.t_mono - self.offset
        if message.topic == "affect":
            self._latest = message
            self._history.append(_frame(message, self.restarts))
        elif message.topic == "event":
            self._events.append(message)
        else:
            self.status = message
            if arrived >= self._sync_due:
                self._sync_due = math.inf
                self._sync_soon(message.run, message)
        for inbox in self._inboxes.values():
            inbox.append(message)

    def _begin_run(self, first: Message, arrived: float) -> None:
        previous, self._run = self._run, first.run
        self._settled, self.status = False, None
        self._offset_floor, self._sync_due = (-math.inf, arrived), -math.inf
        if self.round_trip is None or not 0 <= self.age(first) < 1:  # a reboot resets its clock
            self.round_trip, self.offset = None, first.t_mono - arrived
        self._sync_soon(first.run, None)
        if previous:
            self.restarts += 1
            log.warning(
                "The daemon at %s restarted. A recording or freeze has ended.", self.address
            )
            shared = ("v", "source", "run", "speaker", "seq", "t", "t_mono")
            notice = Message({name: first[name] for name in shared}, topic="event", number=0)
            self._take(Message(notice, kind="restart", details={"previous_run": previous}), arrived)

    def _bound_offset(self, at_least: float, now: float) -> None:
        """Nothing arrives before it is sent, so the quickest message tells the offset, nearly."""
        floor, since = self._offset_floor
        floor = max(at_least, floor - MAX_DRIFT * (now - since))
        self._offset_floor = (floor, now)
        if self.round_trip is None:
            self.offset = floor

    def _sync_soon(self, run: str, status: Message | None) -> None:
        with suppress(RuntimeError):  # Python is exiting
            self._commands.submit(self._sync, run, status)

    # The commands' thread

    def _sync(self, run: str, status: Message | None) -> None:
        """Compare clocks. Before a run's first status, try the control socket that we know."""
        try:
            if status and not self._control_given:
                self._follow_control(status)
            trips = [self._time_round_trip(run) for _ in range(SYNC_ROUND_TRIPS)]
        except StreamerError:
            trips = []  # we can still listen, and commands will say what is wrong
        with self._changed:
            if run == self._run and (trips or status):
                # The quickest trip leaves the least room for error.
                self.round_trip, self.offset = min(trips) if trips else (None, self.offset)
                self._settled = True
                self._sync_due = self.now() + SYNC_EVERY_S
                self._changed.notify_all()

    def _follow_control(self, status: Message) -> None:
        address = _seen_from(self.address, status.parts.get("addresses", {}).get("control"))
        if self._control and self._control.address != address:
            self._control.close()
            self._control = None
        if address and not self._control:
            self._control = Control(address, self._key)

    def _time_round_trip(self, run: str) -> tuple[float, float]:
        asked = self.now()
        reply = self._request("time")
        answered = self.now()
        if reply.run != run:
            if self._control and not self._control_given:  # through a tunnel, most likely
                self._control.close()
                self._control = None
            raise StreamerError("The control socket belongs to another daemon.")
        return answered - asked, reply.t_mono - (asked + answered) / 2

    def _send(self, cmd: str, t: float | None, **arguments: Any) -> Message:
        if t is not None and self._run:
            arguments["t_mono"] = t + self.offset
        return self._request(cmd, **arguments)

    def _request(self, cmd: str, **arguments: Any) -> Message:
        if not self._control:
            raise StreamerError(
                f"{self.address} has named no control socket that we can reach. "
                "Open it to the network with keys, or pass control= if you use a tunnel."
            )
        return self._control.request(cmd, **arguments)


class Control:
    """The control socket alone, for one thread. Times here are on the device's clock."""

    def __init__(self, address: str = "127.0.0.1", key: KeyFile = None, timeout: float = 2.0):
        self.address = endpoint(address, CONTROL_PORT)
        self._key = key
        self._timeout_ms = round(timeout * 1000)
        self._socket = _connect(zmq.REQ, self.address, key)

    def request(self, cmd: str, **arguments: Any) -> Message:
        request = json.dumps({"cmd": cmd, **arguments}, default=str).encode()
        if self._socket.closed:
            self._socket = _connect(zmq.REQ, self.address, self._key)
        reply = None
        try:
            if self._socket.poll(self._timeout_ms, zmq.POLLOUT):
                self._socket.send(request)
                if self._socket.poll(self._timeout_ms):
                    reply = Message(json.loads(self._socket.recv()))
        finally:
            if reply is None:  # so that a daemon which starts later does not get a stale command
                self._socket.close()
        if reply is None:
            raise StreamerError(_no_answer(self.address, self._key))
        if not reply.ok:
            raise StreamerError(reply.error)
        return reply

    def close(self) -> None:
        self._socket.close()


def endpoint(address: str, default_port: int) -> str:
    """A full ZeroMQ address from as little as a host or a port.

    >>> endpoint("lab-pi", 5599), endpoint("6000", 5599)
    ('tcp://lab-pi:5599', 'tcp://127.0.0.1:6000')
    """
    scheme, _, place = address.strip().rpartition("://")
    if scheme.lower() not in ("", "tcp"):
        return address
    host, _, port = place.rpartition(":")
    if not (port.isdecimal() or port == "*"):
        host, port = place, str(default_port)
    return f"tcp://{'127.0.0.1' if host in ('', '*', '0.0.0.0') else host}:{port}"


def _seen_from(ours: str, theirs: str | None) -> str | None:
    """How to reach an address that a device reports, given one by which we do reach it."""
    if not theirs or not (ours.startswith("tcp://") and theirs.startswith("tcp://")):
        return theirs and endpoint(theirs, CONTROL_PORT)
    if theirs.startswith(_LOOPBACK) and not ours.startswith(_LOOPBACK):
        return None
    return f"{ours.rpartition(':')[0]}:{theirs.rpartition(':')[2]}"


def _connect(kind: int, address: str, key: KeyFile) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.ipv6 = "[" in address
    # A device that loses power closes nothing. Probes notice, and ZeroMQ then reconnects.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 2
    try:
        if key:
            parts = json.loads(Path(key).read_bytes())
            socket.curve_serverkey = parts["device"].encode()
            socket.curve_publickey = parts["public"].encode()
            socket.curve_secretkey = parts["secret"].encode()
    except (OSError, ValueError, KeyError, TypeError, zmq.ZMQError):
        socket.close()
        raise StreamerError(
            f"{key} is missing or not a .key from `affect-streamer keys`."
        ) from None
    try:
        socket.connect(address)
    except zmq.ZMQError:
        socket.close()
        raise StreamerError(f"{address} is not an address like tcp://127.0.0.1:5599") from None
    return socket


def _no_answer(address: str, key: KeyFile) -> str:
    key_hint = "is this one of its keys" if key else "does it need a key"
    return f"No answer from {address}. Is `affect-streamer run` running there, and {key_hint}?"


def _frame(reading: Message, run: int) -> _Frame:
    heard, speech = reading.state != "no_input", reading.state == "speech" and not reading.held
    return _Frame(
        reading.t_local, run, reading.seq, heard, speech, reading.arousal, reading.valence
    )


def _summarise(frames: list[_Frame], t0: float, t1: float) -> Summary:
    if not frames:
        return Summary(None, None, 0.0, round((t1 - t0) / FRAME_S))
    lost = sum(not frame.heard for frame in frames)
    for before, after in pairwise(frames):
        by_clock = max(round((after.t_local - before.t_local) / FRAME_S), 1)
        lost += (after.seq - before.seq if after.run == before.run else by_clock) - 1
    for edge in (frames[0].t_local - t0, t1 - frames[-1].t_local):
        lost += int(edge / FRAME_S - 0.25)  # timestamps jitter

    speech = [frame for frame in frames if frame.speech]
    arousal = [frame.arousal for frame in speech if frame.arousal is not None]
    valence = [frame.valence for frame in speech if frame.valence is not None]
    means = [fmean(values) if values else None for values in (arousal, valence)]
    return Summary(means[0], means[1], round(len(speech) * FRAME_S, 2), lost)
