import threading

import numpy as np

from streamer.features.frontend import Frame
from streamer.features.ring import Ring


def spoken(seq):
    return Frame(seq, -20.0, False, np.full(640, seq, np.int16), np.full((4, 130), seq, np.float32))


def drain(ring):
    return [frame for frame, _ in iter(ring.take, None)]


def test_an_overrun_drops_the_backlog_and_keeps_the_newest():
    ring = Ring(capacity=4)
    for seq in range(6):
        ring.put(spoken(seq), 0.0)
    ring.put(Frame(6), 0.0)
    ring.close()
    frames = drain(ring)
    assert [frame.seq for frame in frames] == [4, 5, 6]
    assert frames[2].llds is None


def test_a_patient_ring_loses_and_overwrites_nothing():
    ring = Ring(patient=True, capacity=3)

    def write():
        for seq in range(200):
            ring.put(spoken(seq), 0.0)
        ring.close()

    threading.Thread(target=write).start()
    frames = drain(ring)
    assert [(f.seq, f.llds.mean(), f.audio.mean()) for f in frames] == [
        (n, n, n) for n in range(200)
    ]
