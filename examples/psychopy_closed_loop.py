"""A closed-loop experiment in PsychoPy. Keep client.py beside this file.

The participant answers questions aloud while a disc follows their voice. After an aroused
answer, a breathing exercise comes before the next question.

    python psychopy_closed_loop.py PARTICIPANT [ADDRESS]

For a yoked control, run the same script against `affect-streamer replay NAME --on-marker start`.
"""

import math
import sys

from client import Client
from psychopy import core, data, event, visual

QUESTIONS = [
    "Describe your journey here today.",
    "Tell me about something that annoyed you this week.",
    "Describe a place where you feel at ease.",
]
ANSWER_S = 6.0
BREATH_S = 4.0
AROUSED = 0.2  # choose this from pilot recordings, made with your own microphone

participant = sys.argv[1] if len(sys.argv) > 1 else data.getDateStr("%Y-%m-%d_%H-%M-%S")
address = sys.argv[2] if len(sys.argv) > 2 else "127.0.0.1"

voice = Client(address, clock=core.getTime)
window = visual.Window((900, 600), units="height", color="black")
prompt = visual.TextStim(window, pos=(0, 0.38), height=0.045, wrapWidth=1.3)
disc = visual.Circle(window, radius=1, edges=96, lineColor=None, pos=(0, -0.05))


def show(text, seconds, marker, animate):
    """Draw for `seconds`, with a marker on the first flip. Returns the time of that flip."""
    prompt.text = text
    window.callOnFlip(voice.marker, marker)
    onset = None
    while onset is None or voice.now() < onset + seconds:
        if event.getKeys(["escape"]):
            core.quit()
        animate(0 if onset is None else voice.now() - onset)
        disc.draw()
        prompt.draw()
        window.flip()
        onset = onset or voice.now()
    return onset


def follow_voice(_):
    """Size shows arousal, and colour valence. Silence is not neutral: it has a look of its own."""
    reading = voice.latest()
    if reading is None or reading.arousal is None:
        disc.size, disc.fillColor = 0.03, "dimgray"
    else:
        valence = reading.valence or 0.0
        disc.size, disc.fillColor = 0.2 + 0.15 * reading.arousal, (-valence, valence, 0.5)


def pace_breath(elapsed):
    disc.size, disc.fillColor = 0.1 + 0.2 * math.sin(math.pi * elapsed / BREATH_S), "steelblue"


with voice:
    voice.new_speaker()
    voice.record(participant)  # refuses a name that exists, before any data file is touched
    results = data.ExperimentHandler(dataFileName=participant, savePickle=False)
    try:
        voice.freeze()  # every trial is scored by the same models
        voice.marker("start")
        for number, question in enumerate(QUESTIONS, 1):
            onset = show(question, ANSWER_S, f"question {number}", follow_voice)
            answer = voice.summary(onset, onset + ANSWER_S)
            breathe = answer.speech_s >= 1 and (answer.arousal or 0) > AROUSED
            for name, value in {"question": number, **answer._asdict(), "breathe": breathe}.items():
                results.addData(name, value)
            results.nextEntry()
            if breathe:
                voice.pause()  # a sigh, or a sound that you play, is not an answer
                show("Breathe in … and out.", BREATH_S, "breathing", pace_breath)
                voice.resume()
    finally:
        results.close()
        window.close()
        voice.resume()
        voice.thaw()
        voice.stop_recording()
