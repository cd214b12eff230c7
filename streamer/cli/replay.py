"""`affect-streamer replay`"""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamer.cli import network_options, options
from streamer.errors import UserError


def command(
    recording: Annotated[
        str, Argument(help="A recording's name, its folder, or one speaker's folder in it.")
    ],
    on_marker: Annotated[
        str | None,
        Option(metavar="LABEL", help="Wait for this marker, then play from where it was recorded."),
    ] = None,
    bind: options.Bind = None,
    control: options.Control = None,
    keys: network_options.Keys = None,
    lsl: network_options.Lsl = None,
    osc: network_options.Osc = None,
    allow_unencrypted: network_options.AllowUnencrypted = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Publish a recording again with its original timing, for yoked and sham controls."""
    from streamer.live.replay import replay
    from streamer.outputs.recorder import list_recordings
    from streamer.settings import load_settings

    flags = {
        "state_dir": state_dir,
        "network.bind": bind,
        "network.control": control,
        "network.keys": keys,
        "network.allow_unencrypted": allow_unencrypted,
        "outputs.lsl": lsl,
        "outputs.osc": osc,
    }
    settings = load_settings(config, flags)
    known = {folder.name: folder for folder in list_recordings(settings.state_dir)}
    folder = known.get(recording, Path(recording))
    if not folder.is_dir():
        names = ", ".join(list(known)[-10:]) or "none yet; `ctl record NAME` makes one"
        raise UserError(f"{recording} is not a recording's name or folder. Recordings: {names}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        replay(folder, settings, on_marker)
