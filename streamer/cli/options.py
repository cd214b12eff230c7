"""The options that several commands share. None means "not given": the settings decide."""

from pathlib import Path
from typing import Annotated, TypeAlias

from typer import Option

Config: TypeAlias = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Settings in TOML.")
]
PoolFile: TypeAlias = Annotated[
    Path | None, Option("--pool", metavar="POOL", help="A pool other than the starter pool.")
]
StateDir: TypeAlias = Annotated[
    Path | None,
    Option("--state-dir", metavar="DIR", help="Where learned models and recordings are kept."),
]
Device: TypeAlias = Annotated[
    str | None, Option("--device", metavar="NAME", help="The microphone, from `devices`.")
]
Channel: TypeAlias = Annotated[
    int | None, Option("--channel", metavar="N", help="One channel, from 1. Default: their mean.")
]
Bind: TypeAlias = Annotated[
    str | None, Option("--bind", metavar="ADDR", help="Where to publish readings.")
]
Control: TypeAlias = Annotated[
    str | None, Option("--control", metavar="ADDR", help="The daemon's control socket.")
]
Encoder: TypeAlias = Annotated[
    bool | None, Option("--encoder", help="Add the speech encoder as a second view.")
]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print JSON.")]
Web: TypeAlias = Annotated[bool | None, Option("--web", help="Serve the live monitor page.")]
