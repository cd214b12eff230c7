"""PortAudio's inputs, by name: their indices change between boots and replugs."""

import atexit
import ctypes
import functools
import re
from typing import Any, NamedTuple

from streamer.errors import UserError

ALSA_ADDRESS = re.compile(r" ?\(hw:\d+,(\d+)\)$")


class Device(NamedTuple):
    number: int
    name: str
    channels: int
    rate: float
    is_default: bool


@functools.cache
def portaudio() -> Any:
    """The sounddevice module. Importing it starts PortAudio."""
    _hide_ac3_encoder()
    try:
        import sounddevice
    except OSError:
        raise UserError("PortAudio is missing. On Debian: sudo apt install libportaudio2") from None
    atexit.unregister(sounddevice._exit_handler)  # it would wait for a frozen server for ever
    return sounddevice


def restart_portaudio() -> None:
    """PortAudio lists devices only when it starts. No stream may be open."""
    sounddevice = portaudio()
    if sounddevice._initialized:
        sounddevice._terminate()
    _hide_ac3_encoder()
    sounddevice._initialize()


def _hide_ac3_encoder() -> None:
    """PortAudio tries every ALSA plugin, and this one, which cannot record, loads all of FFmpeg.

    That would cost 10 MB, and leak 12 kB at each restart. Only this process's view is changed.
    """
    if alsa := _alsa():
        alsa.snd_config_update()
        config, plugin = ctypes.c_void_p.in_dll(alsa, "snd_config"), ctypes.c_void_p()
        if config and alsa.snd_config_search(config, b"pcm.a52", ctypes.byref(plugin)) == 0:
            alsa.snd_config_delete(plugin)


@functools.cache
def _alsa() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libasound.so.2")
    except OSError:
        return None


def input_devices() -> list[Device]:
    """As they were when PortAudio started. It leaves out those that another program holds."""
    sounddevice = portaudio()
    default = sounddevice.default.device[0]
    return [
        Device(
            number, d["name"], d["max_input_channels"], d["default_samplerate"], number == default
        )
        for number, d in enumerate(sounddevice.query_devices())
        if d["max_input_channels"]
    ]


def model(name: str) -> str:
    """A device's name less its card's number, which a replug may change."""
    return ALSA_ADDRESS.sub(r" (hw:*,\1)", name).casefold()


class Chooser:
    """Finds the input with this name or part of a name; without a name, the default input.

    Once it has found a named microphone, no other will do, however well its name fits.
    """

    def __init__(self, name: str) -> None:
        self._name = name.strip()
        self._chosen: Device | None = None
        self._twins: set[str] = set()  # others of its model, seen beside it

    def choose(self, devices: list[Device]) -> Device:
        matches = self._matches(devices)
        if not matches:
            missing = self._chosen.name if self._chosen else self._name
            problem = (
                f'No microphone is named "{missing}"' if missing else "No microphone was found"
            )
            raise UserError(f"{problem}, or another program holds it.")
        if len(names := sorted({device.name for device in matches})) > 1:
            raise UserError(f'"{self._name}" fits several microphones: {"; ".join(names)}.')
        if self._name:
            self._chosen = matches[0]
            self._twins = {device.name for device in _alike(devices, names[0])} - {names[0]}
        return matches[0]

    def _matches(self, devices: list[Device]) -> list[Device]:
        if not self._name:
            return [device for device in devices if device.is_default]
        name = self._chosen.name if self._chosen else self._name
        if exact := [device for device in devices if device.name.casefold() == name.casefold()]:
            return exact
        alike = [device for device in _alike(devices, name) if device.name not in self._twins]
        if alike or self._chosen:
            return alike
        return [device for device in devices if name.casefold() in device.name.casefold()]


def _alike(devices: list[Device], name: str) -> list[Device]:
    return [device for device in devices if model(device.name) == model(name)]
