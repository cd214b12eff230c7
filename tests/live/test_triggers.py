from hypothesis import given
from hypothesis import strategies as st

from streamer.live.triggers import Triggers
from streamer.settings import TriggerSettings
from tests.support.rig import reading

HIGH, EDGE, LOW = {"arousal": 0.6}, {"arousal": 0.37}, {"arousal": 0.0}
HELD, SILENT = HIGH | {"held": True}, {}


def changes(*script, **settings):
    """`script` is pairs of a frame and how often it repeats. Gives (seq, what) of each change."""
    settings = {"name": "up", "arousal": (0.4, 1.0), "refractory_s": 2.0} | settings
    triggers = Triggers([TriggerSettings(**settings)])
    frames = [frame for frame, count in script for _ in range(count)]
    return [
        (seq, details.get("reason", "enter"))
        for seq, frame in enumerate(frames)
        for _, details in triggers.update(reading(seq, **frame))
    ]


def test_it_enters_after_an_unbroken_dwell():
    assert changes((HIGH, 24), (LOW, 1), (HIGH, 30)) == [(49, "enter")]


def test_hysteresis_keeps_it_in_but_does_not_let_it_in():
    assert changes((EDGE, 50), (HIGH, 25), (EDGE, 50), (LOW, 1)) == [
        (74, "enter"),
        (125, "outside"),
    ]


def test_it_waits_out_the_refractory_period():
    assert changes((HIGH, 25), (LOW, 1), (HIGH, 99)) == [
        (24, "enter"),
        (25, "outside"),
        (75, "enter"),
    ]


def test_a_breath_suspends_the_dwell_and_a_long_silence_restarts_it():
    assert changes((HIGH, 20), (HELD, 25), (SILENT, 20), (HIGH, 9)) == [(69, "enter")]
    assert changes((HIGH, 20), (HELD, 25), (SILENT, 25), (HIGH, 25)) == [(94, "enter")]


def test_two_seconds_of_silence_end_it():
    assert changes((HIGH, 25), (HELD, 25), (SILENT, 50)) == [(24, "enter"), (74, "silence")]


def test_a_pause_or_a_lost_microphone_ends_it_at_once():
    for state in ("paused", "no_input"):
        assert changes((HIGH, 25), ({"state": state}, 1)) == [(24, "enter"), (25, state)]


def test_only_a_restricted_dimension_needs_a_value():
    assert changes((HIGH, 25), valence=(-1.0, 0.0)) == []
    script = (HIGH | {"valence": -0.5}, 25), (HIGH, 25)
    assert changes(*script, valence=(-1.0, 0.0)) == [(24, "enter"), (49, "no_value")]


def test_a_new_speaker_starts_afresh():
    triggers = Triggers([TriggerSettings("up", arousal=(0.4, 1.0), dwell_s=0)])
    triggers.update(reading(0, **HIGH))
    assert triggers.reset() == [
        ("trigger_leave", {"name": "up", "count": 1, "reason": "new_speaker"})
    ]
    assert triggers.active == ()
    assert triggers.update(reading(1, **HIGH))[0][1]["count"] == 2


@given(st.lists(st.tuples(st.sampled_from([HIGH, EDGE, LOW, HELD, SILENT]), st.integers(1, 40))))
def test_the_events_always_add_up_to_the_active_list(script):
    triggers = Triggers(
        [
            TriggerSettings("up", arousal=(0.4, 1.0), refractory_s=1),
            TriggerSettings("down", arousal=(-1.0, 0.38), dwell_s=0),
        ]
    )
    active = set()
    for seq, frame in enumerate(frame for frame, count in script for _ in range(count)):
        for kind, details in triggers.update(reading(seq, **frame)):
            assert (details["name"] in active) == (kind == "trigger_leave")
            active ^= {details["name"]}
        assert active == set(triggers.active)
