"""With this folder on PYTHONPATH, signals cause faults that nothing outside a process can.

SIGUSR1 makes PortAudio drop a block, and report it. SIGUSR2 sets the system clock back an hour.
"""

import signal
import time

import sounddevice

real_time, real_stream = time.time, sounddevice.RawInputStream
to_drop = []


def stream_that_drops(*arguments, callback, **options):
    dropped = False

    def receive(data, samples, times, status):
        nonlocal dropped
        status.input_overflow |= dropped
        dropped = bool(to_drop) and to_drop.pop()
        if not dropped:
            callback(data, samples, times, status)

    return real_stream(*arguments, callback=receive, **options)


sounddevice.RawInputStream = stream_that_drops
signal.signal(signal.SIGUSR1, lambda *_: to_drop.append(True))
signal.signal(signal.SIGUSR2, lambda *_: setattr(time, "time", lambda: real_time() - 3600))
