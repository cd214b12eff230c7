"""What the commands that read a rated manifest share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument, Option

if TYPE_CHECKING:
    from streamer.corpus.manifest import Row

Manifest: TypeAlias = Annotated[
    Path, Argument(metavar="MANIFEST", help="A table of files, speakers and ratings.")
]
ScaleOption: TypeAlias = Annotated[
    tuple[float, float] | None,
    Option("--scale", metavar="LOW HIGH", help="The ratings' scale, if it is not -1 to 1."),
]
Extend: TypeAlias = Annotated[
    bool, Option("--extend", help="Add the new models to the starter pool, or to --pool.")
]


def read_rated(manifest: Path, scale: tuple[float, float] | None) -> list["Row"]:
    from streamer.corpus.manifest import read_manifest
    from streamer.corpus.scale import Scale

    return read_manifest(manifest, Scale(*scale) if scale else None)
