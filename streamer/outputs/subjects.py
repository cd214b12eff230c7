"""Which subject of a recording gets which message.

Speech, and what is said about a person, go to that person alone. Silence and all other events go to
everyone, so that each sub- folder is whole on its own, and can be deleted on its own. A subject
begins with their first speech, so someone who is ignored never does.
"""

import re
from collections import defaultdict, deque

import msgspec
from msgspec.structs import replace

from streamer import events
from streamer.messages import Event, Message, PeopleStatus, Reading, Status
from streamer.outputs.bids import DataSet, Row, SubjectFiles
from streamer.outputs.hindsight import VOICED, with_changes
from streamer.store.recording_format import OTHER

MAX_WAITING = 100  # events about one person who has not spoken yet

_NAMING = {
    kind.kind
    for kind in (
        events.EnrolmentStarted,
        events.Enrolled,
        events.EnrolmentFailed,
        events.PersonForgotten,
    )
}
_FOLDERS = re.compile(r"(?<![\w.:/])(?:[A-Za-z]:)?(?:[/\\][^/\\:\n]+)+[/\\]")


class Subjects:
    """Takes messages whose owners are settled."""

    def __init__(self, data: DataSet) -> None:
        self._data = data
        self._speaker = ""
        self._stretch = 0
        self._views: tuple[str, ...] = ()
        self._files: dict[str | None, SubjectFiles] = {}  # by person; None: the speaker id
        # Until someone speaks, the files under None wait for them. So they do for the next speaker
        # id, unless a script asked for this one and gave it markers.
        self._vacant = self._requested = self._marked = False
        self._early: list[tuple[float, Event]] = []  # before their speaker's first reading
        self._about: defaultdict[str | None, deque[tuple[float, Event]]] = defaultdict(
            lambda: deque(maxlen=MAX_WAITING)
        )
        self._marker: tuple[float, Event] | None = None  # the latest, which lasts until the next
        self._voice: Reading | None = None  # the latest frame of speech
        self._baselines: dict[str, events.Baseline] = {}
        self._stored: dict[str, events.Baseline] = {}

    def add(self, t_sent: float, message: Message) -> None:
        match message:
            case Reading():
                if message.speaker != self._speaker:
                    self._begin_stretch(message)
                self._add_reading(t_sent, message)
            case Status():
                self._views = message.views
                for files in self._files.values():
                    files.note_views(message.views)
                self._baselines = {
                    each.name: events.Baseline(
                        each.name, each.arousal, each.valence, message.instrument
                    )
                    for each in (message.parts.people or PeopleStatus()).enrolled
                }
            case Event():
                if baseline := message.read(events.Baseline):
                    self._baselines[baseline.person] = baseline
                elif message.read(events.NewSpeaker):
                    self._baselines.clear()
                if message.speaker == self._speaker:
                    self._add_event(t_sent, message)
                else:
                    self._early.append((t_sent, message))

    def flush(self, final: bool = False) -> None:
        if final:
            self._add_early()
        for files in self._files.values():
            files.flush(final)

    def _begin_stretch(self, first: Reading) -> None:
        self._speaker = first.speaker
        if self._vacant and not (self._requested and self._marked):
            self._files[None].give_to(None, first.speaker)
        else:
            for files in self._files.values():
                files.flush(final=True)
            self._stretch = first.seq
            self._files = {None: SubjectFiles(self._data, first, None, first.seq, self._views)}
        self._vacant, self._requested, self._marked = True, False, False
        self._marker = None
        self._about.clear()
        self._stored.clear()
        self._add_early()

    def _add_early(self) -> None:
        early, self._early = self._early, []
        for t_sent, event in early:
            self._add_event(t_sent, event)

    def _add_reading(self, t_sent: float, reading: Reading) -> None:
        own, state = None, None
        if reading.state in VOICED:
            self._voice, state = reading, "ignored"
            if reading.state != "ignored":
                own, state = self._files_of(reading), OTHER
                own.add_row(Row.of(t_sent, self._from_baseline(t_sent, reading, own)))
        if others := [files for files in self._files.values() if files is not own]:
            row = Row.of(t_sent, reading, state)
            for files in others:
                files.add_row(row)

    def _files_of(self, reading: Reading) -> SubjectFiles:
        person = reading.person
        if self._vacant:
            self._vacant, self._files = False, {person: self._files[None]}
            self._files[person].give_to(person, reading.speaker)
        elif person not in self._files:
            files = SubjectFiles(self._data, reading, person, self._stretch, self._views)
            self._files[person] = files
            if self._marker:
                self._store(*self._marker, files)
        for t_sent, event in self._about.pop(person, ()):
            self._store(t_sent, event, self._files[person])
        return self._files[person]

    def _from_baseline(self, t_sent: float, reading: Reading, files: SubjectFiles) -> Reading:
        """Stores a baseline that is older than these files, and fills in missing changes."""
        baseline = self._baselines.get(reading.person or "")
        if not baseline or (baseline.arousal, baseline.valence) == (None, None):
            return reading
        if baseline != self._stored.get(baseline.person):
            event = Event(
                source=reading.source,
                run=reading.run,
                speaker=reading.speaker,
                number=0,
                seq=reading.seq,
                t=reading.t,
                t_mono=reading.t_mono,
                kind=baseline.kind,
                details=msgspec.to_builtins(baseline),
            )
            self._store(t_sent, event, files)
        if (reading.arousal_change, reading.valence_change) != (None, None):
            return reading
        return with_changes(reading, baseline.arousal, baseline.valence)

    def _add_event(self, t_sent: float, event: Event) -> None:
        details = event.details
        self._marked |= "label" in details
        if event.kind == events.Marker.kind:
            self._marker = t_sent, event
        self._requested |= event.kind == events.NewSpeaker.kind and details["reason"] == "requested"
        person = details["name"] if event.kind in _NAMING else details.get("person")
        if event.kind == events.LearnerDecision.kind:
            person = None if details["speaker"] == self._speaker else details["speaker"]
        elif event.kind == events.TriggerEnter.kind and self._voice:
            if self._voice.state == "ignored":
                return
            person = self._voice.person
        elif details.get("left_out"):
            return
        elif not person:
            for files in self._files.values():
                self._store(t_sent, event, files)
            return
        if person in self._files:
            self._store(t_sent, event, self._files[person])
        else:
            self._about[person].append((t_sent, event))

    def _store(self, t_sent: float, event: Event, files: SubjectFiles) -> None:
        if baseline := event.read(events.Baseline):
            self._stored[baseline.person] = baseline
        details = dict(event.details)
        if event.kind == events.NewSpeaker.kind:
            details.pop("previous", None)  # the last person's id is none of this one's data
        for name in details.keys() & {"problem", "error"}:
            details[name] = _FOLDERS.sub("", details[name])  # they tell the user's name
        files.add_event(t_sent, replace(event, details=details))
