"""`affect-streamer listen`"""

import signal
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from streamer.cli import network_options, options


def command(
    connect: Annotated[
        str | None, Option(metavar="ADDR", help="The daemon's address, or just its host or port.")
    ] = None,
    control: options.Control = None,
    key: network_options.Key = None,
    every_topic: Annotated[
        bool, Option("--all", help="When piped, print statuses and events as well as readings.")
    ] = False,
    lsl: network_options.Lsl = False,
    osc: network_options.Osc = "",
    allow_unencrypted: network_options.AllowUnencrypted = None,
    config: options.Config = None,
) -> None:
    """Watch a daemon: a live view in a terminal, and one line of JSON a reading when piped.

    With --lsl or --osc it also passes the stream on, dated by this computer's clock.
    """
    from streamer.live.relay import relay
    from streamer.settings import load_settings

    flags = {
        "network.bind": connect,
        "network.allow_unencrypted": allow_unencrypted,
        # Never from the settings file: there they ask the daemon to send, and it does already.
        "outputs.lsl": lsl,
        "outputs.osc": osc,
    }
    settings = load_settings(config, flags)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cursor comes back
    with network_options.as_client(key, settings) as key, suppress(KeyboardInterrupt):
        relay(settings, control, key, view=sys.stdout.isatty(), every_topic=every_topic)
