"""What the monitor remembers of the session, in bounded memory: traces, events and summaries.

It is kept in the daemon, so that a page that is opened late shows the same as any other.
"""

import math
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain, count, groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from streamer import events
from streamer.messages import Event, Reading, State, Status
from streamer.outputs.hindsight import HINDSIGHT, agrees, attributed, with_changes
from streamer.reports.summary import VALUES, SpeechSummary
from streamer.units import FRAME_S, frames_in

RECENT_S = 60  # every frame is kept for this long
SESSION_S = 4 * 3600
CHUNK_S = 10  # older frames are put away this many seconds at a time,
OLD_STEP_S = 0.2  # as means over this long
RECENT_FRAMES, CHUNK_FRAMES = frames_in(RECENT_S), frames_in(CHUNK_S)
MAX_POINTS = RECENT_FRAMES  # in one trace, however long a time it covers
EVENT_BYTES = 128 * 1024  # for each kind, so that no kind crowds out another: about 600 events


class TracePoint(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What the traces need of a reading."""

    seq: int
    t_mono: float
    speaker: str
    state: State
    held: bool
    triggers: tuple[str, ...]
    arousal: float | None
    valence: float | None
    arousal_change: float | None = None
    valence_change: float | None = None
    person: str | None = None


class Spread(msgspec.Struct, frozen=True):
    mean: float
    sd: float | None
    change: float | None


class Spoken(msgspec.Struct, frozen=True):
    speech_s: float
    arousal: Spread | None
    valence: Spread | None


class PersonSpoken(Spoken, frozen=True):
    name: str
    colour: int  # a place in the page's palette, which stays theirs while they are known


class SpeakerSummary(Spoken, frozen=True, tag_field="topic", tag="summary"):
    """All speech since the speaker id last changed, and each person's."""

    speaker: str
    elapsed_s: float
    people: list[PersonSpoken]


class Revision(msgspec.Struct, frozen=True, tag_field="topic", tag="revision"):
    """Recent readings as they stand, now that it is clear who spoke."""

    readings: list[TracePoint]


class _Chunk(NamedTuple):
    start: float
    end: float
    packed: bytes


class _Known(NamedTuple):
    colour: int
    arousal: float | None = None  # the baseline
    valence: float | None = None
    enrolled: bool = False


class _Tally:
    """The summaries of one speaker id. A person's starts at their enrolment, as changes do."""

    def __init__(self, counted: int) -> None:
        self.counted = counted  # of the recent readings
        self.everyone = SpeechSummary()
        self.people: defaultdict[str, SpeechSummary] = defaultdict(SpeechSummary)
        self.enrolled_at: dict[str, int] = {}

    def count(self, recent: list[Reading], stop: int) -> None:
        for reading in recent[self.counted : stop]:
            self.everyone.add(reading)
            if reading.person and reading.seq > self.enrolled_at.get(reading.person, -1):
                self.people[reading.person].add(reading)
        self.counted = stop

    def copy(self) -> "_Tally":
        twin = _Tally(self.counted)
        twin.everyone, twin.enrolled_at = self.everyone.copy(), self.enrolled_at
        twin.people.update((name, summary.copy()) for name, summary in self.people.items())
        return twin


class SessionMemory:
    """One thread adds to it and asks for `summary`. Any thread may ask for the rest."""

    def __init__(self) -> None:
        self._recent: list[Reading] = []
        self._chunks: deque[_Chunk] = deque(maxlen=SESSION_S // CHUNK_S)
        self._events: defaultdict[str, deque[tuple[int, bytes]]] = defaultdict(deque)
        self._event_bytes: Counter[str] = Counter()
        self._people: dict[str, _Known] = {}
        self._heard: set[str] = set()  # under this speaker id
        self._turn: events.Turn | None = None
        self._speaker, self._began = "", 0.0
        self._settled = _Tally(0)  # of what no turn can change any more
        self._tally: _Tally | None = None  # of everything; made from that when it is asked for

    def add_reading(self, reading: Reading) -> Revision | None:
        """Most readings are only appended. They are counted later, many at once."""
        recent, changed = self._recent, []
        recent.append(reading)
        if len(recent) == 1 or _look(reading) != _look(recent[-2]):
            changed += self._note_change(reading)
        if len(recent) >= self._settled.counted + HINDSIGHT + CHUNK_FRAMES:
            changed += self._settle()
        if len(recent) >= RECENT_FRAMES + CHUNK_FRAMES:
            self._put_away()
        return self._revision(changed) if changed else None

    def add_event(self, event: Event) -> Revision | None:
        kept = self._events[event.kind]
        kept.append((event.number, msgspec.json.encode(event)))
        self._event_bytes[event.kind] += len(kept[-1][1])
        while self._event_bytes[event.kind] > EVENT_BYTES:
            self._event_bytes[event.kind] -= len(kept.popleft()[1])

        if baseline := event.read(events.Baseline):
            self._enrol(baseline.person, baseline.arousal, baseline.valence)
        elif enrolled := event.read(events.Enrolled):
            self._settled.people.pop(enrolled.name, None)
            self._settled.enrolled_at[enrolled.name] = event.seq
            self._tally = None
        elif turn := event.read(events.Turn):
            changed = self._apply_turn(before=turn.since)
            self._turn = turn
            return self._revision(changed + self._apply_turn())
        elif event.read(events.NewSpeaker):
            self._turn = None
        elif forgotten := event.read(events.PersonForgotten):
            return self._forget(forgotten.name)
        elif failed := event.read(events.EnrolmentFailed):
            return None if self._know(failed.name).enrolled else self._forget(failed.name)
        return None

    def add_status(self, status: Status) -> None:
        enrolled = status.parts.people.enrolled if status.parts.people else ()
        present = {person.name for person in enrolled} | self._heard
        self._people = {name: known for name, known in self._people.items() if name in present}
        for person in enrolled:
            self._enrol(person.name, person.arousal, person.valence)

    def summary(self) -> SpeakerSummary:
        tally = self._tally = self._tally or self._settled.copy()
        tally.count(self._recent, len(self._recent))
        people = [
            PersonSpoken(*_spoken(tally.people.get(name, SpeechSummary())), name, known.colour)
            for name, known in self._people.items()
        ]
        elapsed_s = self._recent[-1].t_mono - self._began if self._recent else 0.0
        return SpeakerSummary(*_spoken(tally.everyone), self._speaker, elapsed_s, people)

    def all_events(self) -> list[msgspec.Raw]:
        kept = chain.from_iterable(map(list, list(self._events.values())))
        return [msgspec.Raw(encoded) for _, encoded in sorted(kept)]

    @property
    def earliest(self) -> float | None:
        """How far back the traces reach."""
        if self._chunks:
            return self._chunks[0].start
        return self._recent[0].t_mono if self._recent else None

    def trace(self, seconds: float, until: float | None) -> tuple[list[TracePoint], float]:
        """The `seconds` before `until`, or before now, and the longest step between points."""
        recent, chunks = list(self._recent), list(self._chunks)
        if not recent:
            return [], FRAME_S
        end = recent[-1].t_mono if until is None else until
        start, step_s = end - seconds, max(seconds / MAX_POINTS, FRAME_S)
        old = [c for c in chunks if start < c.end < recent[0].t_mono and c.start <= end]
        points = chain(chain.from_iterable(map(_unpack, old)), map(_point, recent))
        inside = (point for point in points if start < point.t_mono <= end)
        shown = list(inside if step_s == FRAME_S else _averaged(inside, step_s))
        return shown, max(step_s, OLD_STEP_S) if old else step_s

    def _note_change(self, reading: Reading) -> list[Reading]:
        if reading.speaker != self._speaker:
            self._speaker, self._began = reading.speaker, reading.t_mono
            self._settled, self._tally = _Tally(len(self._recent) - 1), None
            self._heard.clear()
        if reading.person:
            self._know(reading.person)
            self._heard.add(reading.person)
        # Who goes on after a doubt or a silence starts no new turn, so no event settles that.
        turn = self._turn
        goes_on = turn and (turn.person or turn.left_out) and agrees(reading, turn)
        return self._apply_turn() if goes_on else []

    def _settle(self) -> list[Reading]:
        stop = len(self._recent) - HINDSIGHT
        changed = self._apply_turn(before=self._recent[stop].seq)
        self._settled.count(self._recent, stop)
        return changed

    def _put_away(self) -> None:
        leaving = self._recent[:CHUNK_FRAMES]
        packed = _pack(_averaged(map(_point, leaving), OLD_STEP_S))
        self._chunks.append(_Chunk(leaving[0].t_mono, leaving[-1].t_mono, packed))
        del self._recent[:CHUNK_FRAMES]
        self._settled.counted -= CHUNK_FRAMES
        self._tally = None

    def _know(self, name: str) -> _Known:
        taken = {known.colour for known in self._people.values()}
        return self._people.setdefault(name, _Known(next(n for n in count() if n not in taken)))

    def _enrol(self, name: str, arousal: float | None, valence: float | None) -> None:
        self._people[name] = _Known(self._know(name).colour, arousal, valence, enrolled=True)

    def _apply_turn(self, before: float = math.inf) -> list[Reading]:
        """Gives the speech of the latest turn to its owner. Returns the readings that changed."""
        if not (turn := self._turn):
            return []
        recent, seq = self._recent, attrgetter("seq")
        first = bisect_left(recent, turn.since, self._settled.counted, key=seq)
        return self._give(turn, range(first, bisect_left(recent, before, first, key=seq)))

    def _forget(self, name: str) -> Revision | None:
        """Whoever is enrolled under this name next starts afresh."""
        self._people.pop(name, None)
        self._settled.people.pop(name, None)
        self._tally = None
        if self._turn and self._turn.person == name:
            self._turn = None
        theirs = [index for index, reading in enumerate(self._recent) if reading.person == name]
        return self._revision(self._give(events.Turn(None, 0), theirs))

    def _give(self, turn: events.Turn, indices: Iterable[int]) -> list[Reading]:
        changed = []
        for index in indices:
            if (reading := attributed(self._recent[index], turn)) is not self._recent[index]:
                if turn.person:
                    known = self._know(turn.person)
                    reading = with_changes(reading, known.arousal, known.valence)
                self._recent[index] = reading
                changed.append(reading)
        return changed

    def _revision(self, changed: list[Reading]) -> Revision | None:
        if not changed:
            return None
        self._tally = None
        return Revision([_point(reading) for reading in changed])


_point_fields = attrgetter(*TracePoint.__struct_fields__)
_look = attrgetter("speaker", "state", "person")


def _point(reading: Reading) -> TracePoint:
    return TracePoint(*_point_fields(reading))


def _pack(points: Iterable[TracePoint]) -> bytes:
    """By columns, which compress to half the size of rows."""
    return zlib.compress(msgspec.json.encode(list(zip(*map(astuple, points), strict=True))))


def _unpack(chunk: _Chunk) -> Iterator[TracePoint]:
    return map(TracePoint, *msgspec.json.decode(zlib.decompress(chunk.packed)))


def _averaged(points: Iterable[TracePoint], step_s: float) -> Iterator[TracePoint]:
    """One point a step: the means of whichever state and person filled most of it."""
    for _, group in groupby(points, lambda point: math.floor(point.t_mono / step_s)):
        members = list(group)
        [(commonest, _)] = Counter(map(_look, members)).most_common(1)
        alike = [point for point in members if _look(point) == commonest]
        means = {name: _mean(getattr(point, name) for point in alike) for name in VALUES}
        yield replace(alike[0], t_mono=round(members[0].t_mono, 2), **means)


def _mean(values: Iterable[float | None]) -> float | None:
    given = [value for value in values if value is not None]
    return round(sum(given) / len(given), 3) if given else None


def _spoken(summary: SpeechSummary) -> tuple[float, Spread | None, Spread | None]:
    def spread(mean: float | None, sd: float | None, change: float | None) -> Spread | None:
        return None if mean is None else Spread(mean, sd, change)

    figures = summary.figures()
    return (
        figures.speech_s,
        spread(figures.arousal_mean, figures.arousal_sd, figures.arousal_change),
        spread(figures.valence_mean, figures.valence_sd, figures.valence_change),
    )
