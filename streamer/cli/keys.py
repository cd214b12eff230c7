"""`affect-streamer keys`"""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamer.cli import options
from streamer.errors import UserError


def command(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: `keys` in the state folder.")
    ] = None,
    client: Annotated[str, Option(metavar="NAME", help="Whom the new key is for.")] = "client",
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Make the keys that encrypt the stream and guard control across a network.

    Run it again with another --client for each further computer.
    """
    from streamer.network.security import make_client_key
    from streamer.settings import load_settings

    if not re.fullmatch(r"\w[\w.-]{0,63}", client):
        raise UserError("--client takes a name of letters, digits, - and _, such as lab-pc.")
    settings = load_settings(config, {"state_dir": state_dir, "network.keys": folder})
    folder = Path(settings.network.keys or Path(settings.state_dir) / "keys")
    key = make_client_key(folder, client)
    print(
        f"Made {key}\n"
        "Copy that file to the client, privately. Delete it here to refuse that client.\n\n"
        "On this device:\n"
        f"  affect-streamer run --keys {shlex.quote(str(folder))} \\\n"
        "    --bind tcp://0.0.0.0:5599 --control tcp://0.0.0.0:5600\n"
        "On the client, with this device's host name for DEVICE:\n"
        f"  affect-streamer listen --connect DEVICE --key {key.name}\n"
        f'  Client("DEVICE", key="{key.name}")'
    )
