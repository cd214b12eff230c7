"""A pool on disk: a ZIP file of one JSON header and raw float32 arrays. Nothing in it can run."""

import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from streamer.crm.pool import MAX_MEMBERS, SSRM, Origin, Pool, Space
from streamer.errors import UserError
from streamer.features import FEATURE_SETTINGS, VIEW_SIZES
from streamer.files import replacing
from streamer.settings import Share
from streamer.units import DIMENSIONS, Dimension, Floats, View

FORMAT = 1
MAX_BYTES = 64 * 2**20  # unpacked; a full pool with both views takes under a tenth of this


class _Version(msgspec.Struct):
    format: int


class _Member(msgspec.Struct):
    dimension: Dimension
    view: View
    speaker: str
    origin: Origin
    bias: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
    details: dict[str, Any]


class _Header(_Version):
    features: dict[View, str]  # the feature settings of each view
    members: list[_Member]
    trained_on: tuple[str, ...]
    blend: tuple[Share, Share]


def save_pool(pool: Pool, path: Path) -> None:
    """Atomic. The same pool always gives the same bytes."""
    members = [
        _Member(m.dimension, m.view, m.speaker, m.origin, m.bias, m.details) for m in pool.members
    ]
    features = {view: FEATURE_SETTINGS[view] for view in pool.spaces}
    header = _Header(FORMAT, features, members, pool.trained_on, pool.blend)
    entries = {"pool.json": msgspec.json.format(msgspec.json.encode(header))}
    for view, space in pool.spaces.items():
        weights = [member.weights for member in pool.members if member.view == view]
        for name, array in (vars(space) | {"weights": weights}).items():
            if array is not None:
                entries[f"{view}/{name}"] = np.asarray(array, "<f4").tobytes()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def load_pool(path: Path | str) -> Pool:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES // 2**20} MB")
            return _read(archive, path)
    except (FileNotFoundError, IsADirectoryError):
        raise UserError(f"There is no pool file {path}. `train` makes one.") from None
    except PermissionError:
        raise
    except (
        *(zipfile.BadZipFile, zlib.error, msgspec.DecodeError),
        *(EOFError, KeyError, OSError, RuntimeError, ValueError),  # as zipfile reports damage
    ) as error:
        raise UserError(f"{path} is damaged, or is not a pool ({error}).") from None


def _read(archive: zipfile.ZipFile, path: Path | str) -> Pool:
    def array(name: str, *shape: int) -> Floats:
        values = np.frombuffer(archive.read(name), "<f4").reshape(shape)
        if not np.isfinite(values).all() or (name.endswith("scale") and values.min() <= 0):
            raise ValueError(f"{name} holds impossible numbers")
        return values

    text = archive.read("pool.json")
    if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
        raise UserError(
            f"{path} is a pool of format {version}. Upgrade Affect Streamer to read it."
        )
    header = msgspec.json.decode(text, type=_Header)

    spaces, weights = {}, {}
    for view, features in header.features.items():
        if features != FEATURE_SETTINGS[view]:
            raise UserError(
                f"{path} was trained on other features ({features}, not "
                f"{FEATURE_SETTINGS[view]}). Train it again."
            )
        size, both = VIEW_SIZES[view], len(DIMENSIONS)
        spaces[view] = Space(
            array(f"{view}/mean", size),
            array(f"{view}/scale", size),
            array(f"{view}/shared", both, size + 1),
            array(f"{view}/reference", both, size + 2, size + 2) if view == "lld" else None,
        )
        count = sum(member.view == view for member in header.members)
        weights[view] = iter(array(f"{view}/weights", count, size))
    members = tuple(
        SSRM(m.dimension, m.view, m.speaker, m.origin, next(weights[m.view]), m.bias, m.details)
        for m in header.members
    )
    pool = Pool(spaces, members, header.trained_on, header.blend)
    if not any(map(pool.of, DIMENSIONS)):
        raise ValueError("it has no models")
    if any(
        len(pool.of(dimension, view)) > MAX_MEMBERS for dimension in DIMENSIONS for view in spaces
    ):
        raise ValueError(f"it has over {MAX_MEMBERS} models of one dimension")
    return pool
