"""What the daemon publishes. docs/messages.md describes every field."""

from typing import Any, ClassVar, Literal, Protocol, TypeAlias

import msgspec

SCHEMA_VERSION = 1

State: TypeAlias = Literal["speech", "silence", "warming_up", "paused", "no_input"]
Mode: TypeAlias = Literal["live", "file", "demo", "replay"]


class Estimate(msgspec.Struct, frozen=True, gc=False):
    """What the pipeline makes of one frame: a row of `analyze`, and the heart of a reading."""

    seq: int
    time: float
    state: State
    held: bool = False
    level_db: float | None = None
    clipped: bool = False
    arousal: float | None = None
    arousal_concordance: float | None = None
    arousal_window: int | None = None  # seconds
    arousal_voters: int | None = None
    valence: float | None = None
    valence_concordance: float | None = None
    valence_window: int | None = None
    valence_voters: int | None = None


class Reading(Estimate, frozen=True, kw_only=True):
    topic: ClassVar[str] = "affect"
    v: int = SCHEMA_VERSION
    source: str
    run: str
    mode: Mode
    pool: str
    speaker: str
    t: float
    t_mono: float
    triggers: tuple[str, ...] = ()


class Status(msgspec.Struct, frozen=True, kw_only=True):
    topic: ClassVar[str] = "status"
    v: int = SCHEMA_VERSION
    source: str
    run: str
    mode: Mode
    pool: str
    speaker: str
    t: float
    t_mono: float
    version: str
    seq: int
    state: State
    frames_lost: int
    frozen: bool
    # By dimension: for each member of the pool, whether it voted on the latest speech.
    voting: dict[str, list[bool]]
    # Each part of the daemon reports under its own name: input, learner, recording and so on.
    parts: dict[str, dict[str, Any]]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    topic: ClassVar[str] = "event"
    v: int = SCHEMA_VERSION
    source: str
    run: str
    speaker: str
    number: int  # counts this run's events, so that a receiver sees what it missed
    seq: int
    t: float
    t_mono: float
    kind: str
    details: dict[str, Any]


Message: TypeAlias = Reading | Status | Event


class Output(Protocol):
    """Anything that takes the stream. Calls never overlap, and `send` must never block."""

    def send(self, message: Message) -> None: ...

    def close(self) -> None: ...
