"""A writer to be killed. It adds models to a store for ever, and announces each once written."""

import multiprocessing
import time
from itertools import count

from streamer.store.learned import Decision, Learned
from streamer.store.state import Store
from tests.support.learned import pupil

KEPT = 30


def kill_while_writing(state_dir, base, after_s):
    """Returns the number of the last model that the writer announced."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    writer = context.Process(target=_write, args=(state_dir, base, theirs))
    writer.start()
    theirs.close()
    announced = ours.recv()
    time.sleep(after_s)
    writer.kill()
    writer.join()
    try:
        while True:
            announced = ours.recv()
    except EOFError:
        return announced


def _write(state_dir, base, pipe):
    store = Store(state_dir, base)
    with store.locked():
        admitted = store.read().admitted
        for number in count(int(admitted[-1].speaker) + 1 if admitted else 0):
            admitted = (*admitted, pupil(base, str(number)))[-KEPT:]
            store.write(Learned(admitted), [Decision(str(number), "arousal", "included", "novel")])
            pipe.send(number)
