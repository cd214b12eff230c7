"""Typed, frozen settings. Their defaults and meanings stand once, in config/default.toml."""

import os
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
import platformdirs

from streamer.errors import UserError
from streamer.files import BUNDLED, STARTER_POOL
from streamer.units import View

DEFAULTS = BUNDLED / "config" / "default.toml"
PATH_KEYS = ("pool", "state_dir", "network.keys", "encoder.weights")

Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
Value: TypeAlias = Annotated[float, msgspec.Meta(ge=-1, le=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class InputSettings(Section, frozen=True):
    device: str
    channel: Annotated[int, msgspec.Meta(ge=0)]


class SpeechSettings(Section, frozen=True):
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    new_speaker_after_s: Annotated[float, msgspec.Meta(ge=2, le=1e9)]


class ConsensusSettings(Section, frozen=True):
    quorum: Share
    extrapolate: bool


PAPER_CONSENSUS = ConsensusSettings(quorum=0, extrapolate=True)


class NetworkSettings(Section, frozen=True):
    bind: str
    control: str
    keys: str
    allow_unencrypted: bool


class OutputSettings(Section, frozen=True):
    lsl: bool
    osc: str


class ControlSettings(Section, frozen=True):
    echo_tail_s: Seconds


class WebSettings(Section, frozen=True):
    enabled: bool
    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)]
    origins: tuple[str, ...]


class TrainingSettings(Section, frozen=True):
    shrinkage: Annotated[float, msgspec.Meta(ge=0, lt=1)]
    select_features: bool
    calibrate: bool


class LearnerSettings(Section, frozen=True):
    enabled: bool
    literal: bool
    red_ex: Share
    min_speech_s: Annotated[float, msgspec.Meta(ge=5, le=3600)]
    max_speech_s: Annotated[float, msgspec.Meta(ge=5, le=3600)]
    tolerance: Share
    max_members: Annotated[int, msgspec.Meta(ge=1, le=256)]

    def __post_init__(self) -> None:
        if self.min_speech_s > self.max_speech_s:
            raise ValueError("min_speech_s must not exceed max_speech_s")


class EncoderSettings(Section, frozen=True):
    enabled: bool
    weights: str


class TriggerSettings(Section, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
    arousal: tuple[Value, Value] = (-1.0, 1.0)
    valence: tuple[Value, Value] = (-1.0, 1.0)
    dwell_s: Seconds = 1.0
    hysteresis: Share = 0.05
    refractory_s: Seconds = 5.0

    def __post_init__(self) -> None:
        if self.arousal[0] >= self.arousal[1] or self.valence[0] >= self.valence[1]:
            raise ValueError("a range must be [low, high]")


class Settings(Section, frozen=True):
    source: str
    pool: str
    state_dir: str
    input: InputSettings
    speech: SpeechSettings
    consensus: ConsensusSettings
    network: NetworkSettings
    outputs: OutputSettings
    control: ControlSettings
    web: WebSettings
    training: TrainingSettings
    learner: LearnerSettings
    encoder: EncoderSettings
    triggers: Annotated[tuple[TriggerSettings, ...], msgspec.Meta(max_length=64)] = ()

    @property
    def views(self) -> tuple[View, ...]:
        return ("lld", "encoder") if self.encoder.enabled else ("lld",)

    def __post_init__(self) -> None:
        if len({trigger.name for trigger in self.triggers}) < len(self.triggers):
            raise ValueError("two triggers have the same name")


def load_settings(file: Path | None = None, flags: dict[str, Any] | None = None) -> Settings:
    """The defaults, overridden by `file`, then by `flags` such as {"network.bind": ...}.

    A flag that is None was not given.
    """
    values = _read(DEFAULTS) | (_read(file) if file else {})
    for key, flag in (flags or {}).items():
        if flag is not None:
            values[key] = str(flag.absolute()) if isinstance(flag, Path) else flag
    values["source"] = values["source"] or socket.gethostname()
    values["pool"] = values["pool"] or str(STARTER_POOL)
    values["state_dir"] = values["state_dir"] or platformdirs.user_state_dir("affect-streamer")

    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        table = nested.setdefault(section, {}) if section else nested
        if isinstance(table, dict):  # otherwise `convert` names the misplaced value
            table[name] = value
    try:
        return msgspec.convert(nested, Settings)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "Unknown key")
        raise UserError(
            f"{file or 'Settings'}: {problem.replace('`$.', '`')}. {DEFAULTS} lists every setting."
        ) from None


def _read(file: Path) -> dict[str, Any]:
    """A TOML file's values under dotted keys, with its paths made absolute."""
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not TOML in UTF-8: {error}") from None
    values: dict[str, Any] = {}
    for name, value in document.items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            values[name] = value
    for key in PATH_KEYS:
        if isinstance(path := values.get(key), str) and path:
            values[key] = str(file.absolute().parent / os.path.expanduser(path))  # noqa: PTH111
    return values
