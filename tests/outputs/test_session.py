"""What the monitor remembers, and whose it is."""

import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.outputs import session
from streamer.outputs.session import SessionMemory
from streamer.reports.summary import SpeechSummary
from streamer.units import FRAME_S, frames_in
from tests.support.rig import event, reading

BASELINES = {"client": 0.1, "therapist": -0.2}


def at(seq, arousal=None, **fields):
    return reading(seq, arousal, t_mono=1000 + seq * FRAME_S, **fields)


def with_people():
    memory = SessionMemory()
    for name, arousal in BASELINES.items():
        memory.add_event(event("baseline", person=name, arousal=arousal, valence=0, instrument=""))
    return memory


def people_of(memory):
    return {person.name: person for person in memory.summary().people}


@given(
    st.lists(
        st.tuples(
            st.sampled_from([*BASELINES, "ignored"]),
            st.integers(30, 900),  # frames
            st.integers(0, 20),  # of them, published before it was clear whose they are
        ),
        min_size=1,
        max_size=8,
    )
)
def test_summaries_are_as_if_every_speaker_had_been_known_at_once(turns):
    memory, seq, last = with_people(), 0, None
    truth = {name: SpeechSummary() for name in BASELINES}
    for name, frames, unclear in turns:
        for index in range(frames):
            arousal = (seq % 70) / 100
            if name == "ignored":
                known = at(seq, state="ignored")
            else:
                change = round(arousal - BASELINES[name], 4)
                truth[name].add(known := at(seq, arousal, person=name, arousal_change=change))
            memory.add_reading(at(seq, arousal) if index < unclear else known)
            if index == 25 and name != last:
                person = None if name == "ignored" else name
                memory.add_event(event("turn", person=person, since=seq - 25, left_out=not person))
            seq += 1
        last = name

    for name, person in people_of(memory).items():
        figures = truth[name].figures()
        assert person.speech_s == figures.speech_s
        if figures.speech_s:
            expected = figures.arousal_mean, figures.arousal_sd, figures.arousal_change
            assert msgspec.structs.astuple(person.arousal) == expected
    everyone = sum(each.figures().speech_s for each in truth.values())
    assert memory.summary().speech_s == pytest.approx(everyone)


def test_a_turn_tells_the_pages_what_it_changed():
    memory = with_people()
    for seq in range(5):
        memory.add_reading(at(seq, 0.5, person="therapist" if seq < 4 else None))
    revision = memory.add_event(event("turn", person="client", since=3))
    assert [(p.seq, p.person, p.arousal_change) for p in revision.readings] == [
        (3, "client", 0.4),
        (4, "client", 0.4),
    ]
    assert [point.person for point in memory.trace(60, None)[0]][2:4] == ["therapist", "client"]


def test_speech_that_no_turn_claims_in_time_stays_with_the_last_and_the_pages_are_told():
    memory = with_people()
    memory.add_event(event("turn", person="client", since=0))
    readings = [at(seq, 0.5 if seq < 10 else None) for seq in range(frames_in(20))]
    [revision] = filter(None, map(memory.add_reading, readings))
    assert [point.person for point in revision.readings] == ["client"] * 10
    assert people_of(memory)["client"].speech_s == 10 * FRAME_S


def test_forgetting_ends_a_summary_and_moves_nobodys_colour():
    memory = with_people()
    for seq in range(frames_in(100)):
        memory.add_reading(at(seq, 0.5, person="client"))
    memory.add_event(event("person_forgotten", name="client"))
    assert [(name, person.colour) for name, person in people_of(memory).items()] == [
        ("therapist", 1)
    ]
    memory.add_reading(at(frames_in(100), -0.5, person="client"))
    assert people_of(memory)["client"].speech_s == FRAME_S


def test_a_new_baseline_starts_a_new_summary_that_no_turn_undoes():
    memory = with_people()
    memory.add_reading(at(0, 0.9, person="client"))
    memory.add_event(event("enrolled", name="client", speech_s=20))
    memory.add_reading(at(1, 0.5))
    memory.add_event(event("turn", person="client", since=0))
    assert people_of(memory)["client"].arousal == session.Spread(0.5, None, 0.4)


def test_a_failed_enrolment_leaves_nobody_behind_but_takes_nobody_away():
    memory = with_people()
    memory.add_reading(at(0, 0.5, person="guest"))
    for name in ("guest", "client"):
        memory.add_event(event("enrolment_failed", name=name, problem=""))
    assert list(people_of(memory)) == list(BASELINES)


def test_any_part_of_the_session_comes_back_in_few_points():
    memory = SessionMemory()
    for seq in range(frames_in(900)):
        minute = seq // frames_in(60)
        memory.add_reading(at(seq, state="paused") if minute == 3 else at(seq, minute / 20))
    assert memory.earliest == 1000

    last_minute, step_s = memory.trace(60, None)
    assert (len(last_minute), step_s) == (pytest.approx(1500, abs=1), FRAME_S)
    third_minute, _ = memory.trace(59, 1000 + 179.5)
    assert {point.arousal for point in third_minute} == {0.1}
    whole, step_s = memory.trace(900, None)
    assert len(whole) <= session.MAX_POINTS + 1
    assert sum(point.state == "paused" for point in whole) * step_s == pytest.approx(60, abs=1)
    assert [point.t_mono for point in whole] == sorted({point.t_mono for point in whole})
    assert memory.trace(60, 0) == ([], FRAME_S)


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(session, "SESSION_S", 60)
    memory, sizes = SessionMemory(), []
    tracemalloc.start()
    for seq in range(frames_in(600)):
        memory.add_reading(at(seq, (seq * 0.37) % 1))
        if seq % frames_in(200) == frames_in(200) - 1:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 5000
    assert memory.earliest > 1000 + 400


def test_no_kind_of_event_crowds_out_another():
    memory = SessionMemory()
    memory.add_event(event("marker", label="first"))
    for number in range(2, 5000):
        memory.add_event(msgspec.structs.replace(event("paused"), number=number))
    kept = json.loads(encoded := msgspec.json.encode(memory.all_events()))
    assert (kept[0]["details"], kept[-1]["number"]) == ({"label": "first"}, 4999)
    assert len(encoded) < 1.1 * session.EVENT_BYTES
