"""The registry of views. A view is one kind of feature, and pools name it by its versioned id.

Whatever changes a view's features, or what the gate takes for speech, needs a new id. An id that a
released pool can hold stays here.
"""

from collections.abc import Callable
from typing import NamedTuple

from streamer.crm.pool import Pool
from streamer.errors import UserError
from streamer.features import network
from streamer.features.frontend import Extractor
from streamer.features.statistics import VoiceStatistics
from streamer.settings import Settings
from streamer.units import View

LLDS: View = "compare-low-delay-1"
NETWORK: View = "small-network-1"
WHISPER: View = "whisper-tiny-0"
OWN_MODEL = "own-model-"  # and the digest of the ONNX file that `encoder.model` names


class Registered(NamedTuple):
    name: str  # for people
    size: int
    extractor: Callable[[Settings, bool], Extractor]  # the second argument: whether it runs live
    outside: bool = False  # needs a download and a process of its own, so only `--encoder` uses it


def _whisper(settings: Settings, live: bool) -> Extractor:
    from streamer.features.encoder.networks import Whisper
    from streamer.features.encoder.view import EncoderView

    return EncoderView(Whisper(settings), live)


def _own_model(settings: Settings, live: bool) -> Extractor:
    from streamer.features.encoder.networks import OwnModel
    from streamer.features.encoder.view import EncoderView

    return EncoderView(OwnModel(settings.encoder), live)


class _Registry(dict[View, Registered]):
    def __missing__(self, view: View) -> Registered:
        if not view.startswith(OWN_MODEL):
            raise KeyError(view)
        return Registered("own model", 2, _own_model, outside=True)


VIEWS = _Registry(
    {
        LLDS: Registered("lld", 172, lambda *_: VoiceStatistics()),
        NETWORK: Registered("network", network.FEATURES, lambda *_: network.SmallNetwork()),
        WHISPER: Registered("encoder", 1536, _whisper, outside=True),
    }
)


def name_of(view: View) -> str:
    return VIEWS[view].name if view in VIEWS else view


def views_to_train(settings: Settings) -> tuple[View, ...]:
    """Those that a new pool gets."""
    if unknown := [view for view in settings.views if view not in VIEWS]:
        raise UserError(f"`views` names {unknown[0]!r}. The views are {', '.join(VIEWS)}.")
    views = tuple(view for view in VIEWS if _is_wanted(view, settings))
    if settings.encoder.enabled and settings.encoder.model:
        from streamer.features.encoder.networks import OwnModel

        return *views, OWN_MODEL + OwnModel(settings.encoder).digest
    return views


def views_in_use(pool: Pool, settings: Settings) -> tuple[View, ...]:
    """Those of the pool that give values, in the order in which they are blended."""
    wanted = views_to_train(settings)
    views = tuple(view for view in pool.spaces if view in wanted)
    if not views:
        raise UserError(
            f"This pool reads {', '.join(pool.spaces)}, but the views in use are "
            f"{', '.join(wanted)}. Upgrade Affect Streamer, check `views`, or train it again."
        )
    if wanted[-1].startswith(OWN_MODEL) and wanted[-1] not in views:
        return *views, wanted[-1]  # it needs no models of the pool's
    if settings.encoder.enabled and not any(VIEWS[view].outside for view in views):
        raise UserError("This pool has no encoder models. Make one with `train --encoder`.")
    return views


def _is_wanted(view: View, settings: Settings) -> bool:
    if VIEWS[view].outside:
        return settings.encoder.enabled and not settings.encoder.model
    return not settings.views or view in settings.views
