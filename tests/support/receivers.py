"""The receivers of LSL and OSC that labs use, on loopback."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from pythonosc.dispatcher import Dispatcher
from pythonosc.osc_server import BlockingOSCUDPServer

# liblsl reads this once, when it is first used. Commands that the tests start inherit it.
os.environ["LSLAPICFG"] = str(Path(__file__).with_name("lsl_api.cfg"))


def require_lsl():
    try:
        import pylsl
    except RuntimeError:
        pytest.skip("pylsl has no liblsl for this platform")
    return pylsl


def lsl_inlet(name):
    pylsl = require_lsl()
    [stream] = pylsl.resolve_byprop("name", name, timeout=30)
    inlet = pylsl.StreamInlet(stream, recover=False)
    inlet.open_stream(timeout=30)
    return inlet


@contextmanager
def osc_receiver():
    """Yields its HOST:PORT, and a list that grows by (address, arguments)."""
    received = []
    dispatcher = Dispatcher()
    dispatcher.set_default_handler(lambda address, *values: received.append((address, values)))
    with BlockingOSCUDPServer(("127.0.0.1", 0), dispatcher) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", received
        server.shutdown()
