"""Options about the network, and what the commands that act as clients share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Option

from streamer.errors import UserError

if TYPE_CHECKING:
    from streamer.settings import Settings

Keys: TypeAlias = Annotated[
    Path | None, Option("--keys", metavar="DIR", help="Encrypt, with a folder made by `keys`.")
]
Key: TypeAlias = Annotated[
    Path | None, Option("--key", metavar="FILE", help="This client's key, made by `keys`.")
]
AllowUnencrypted: TypeAlias = Annotated[
    bool | None, Option("--allow-unencrypted", help="Let readings leave this device in the clear.")
]
Lsl: TypeAlias = Annotated[bool | None, Option("--lsl", help="Also send to Lab Streaming Layer.")]
Osc: TypeAlias = Annotated[str | None, Option("--osc", metavar="HOST:PORT", help="Also send OSC.")]


@contextmanager
def as_client(key: Path | None, settings: "Settings") -> Iterator[Path | None]:
    """Yields the key to use: on the device itself, one from its own folder will do."""
    from streamer.client import StreamerError
    from streamer.network.security import client_keys

    if not key and settings.network.keys:
        key = next(iter(client_keys(Path(settings.network.keys))), None)
    try:
        yield key
    except StreamerError as error:
        raise UserError(str(error)) from None
