"""`affect-streamer ctl`"""

import json
from contextlib import closing
from typing import Annotated, Any

from typer import Argument, Option

from streamer.cli import network_options, options
from streamer.errors import UserError

TEXT_FIELDS = {"marker": "label", "record": "name"}


def command(
    action: Annotated[str, Argument(metavar="COMMAND", show_default=False)] = "status",
    text: Annotated[str | None, Argument(metavar="[LABEL|NAME]")] = None,
    t_mono: Annotated[
        float | None,
        Option(metavar="SECONDS", help="When to date a marker, pause or resume. Default: now."),
    ] = None,
    control: options.Control = None,
    key: network_options.Key = None,
    config: options.Config = None,
) -> None:
    """Send a command to a running daemon, and print its reply as JSON.

    \b
    status          What it is doing, and where its other ports are (the default).
    time            Its two clocks.
    marker LABEL    Publish and record an event.
    pause, resume   Analyse nothing in between.
    new-speaker     Forget the voice heard so far.
    freeze, thaw    Keep the pool as it is in between.
    record [NAME]   Start recording readings and events.
    stop-recording  Finish the recording.
    """
    from streamer.client import Control
    from streamer.settings import load_settings

    cmd = action.lower().replace("-", "_")
    arguments: dict[str, Any] = {"t_mono": t_mono}
    if text is not None:
        if cmd not in TEXT_FIELDS:
            raise UserError(f"Only marker and record take text, and {action} does not (see --help)")
        arguments[TEXT_FIELDS[cmd]] = text
    settings = load_settings(config, {"network.control": control})
    with (
        network_options.as_client(key, settings) as key,
        closing(Control(settings.network.control, key)) as daemon,
    ):
        reply = daemon.request(cmd, **arguments)
    # One field a line: `indent` would give every member of the pool a line of its own.
    fields = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in reply.items())
    print("{", ",\n".join(fields), "}", sep="\n")
