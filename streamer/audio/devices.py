"""PortAudio's inputs, by name: their indices change between boots and replugs."""

from typing import Any, NamedTuple

from streamer.errors import UserError


class Device(NamedTuple):
    number: int
    name: str
    channels: int
    rate: float
    is_default: bool


def portaudio() -> Any:
    try:
        import sounddevice
    except OSError:
        raise UserError("PortAudio is missing. On Debian: sudo apt install libportaudio2") from None
    return sounddevice


def input_devices() -> list[Device]:
    sounddevice = portaudio()
    default = sounddevice.default.device[0]
    return [
        Device(
            number, d["name"], d["max_input_channels"], d["default_samplerate"], number == default
        )
        for number, d in enumerate(sounddevice.query_devices())
        if d["max_input_channels"]
    ]


def find_device(name: str) -> Device:
    """The input with this name or part of a name; without a name, the default input."""
    devices = input_devices()
    if not name:
        matches = [device for device in devices if device.is_default]
    else:
        matches = [device for device in devices if device.name.casefold() == name.casefold()] or [
            device for device in devices if name.casefold() in device.name.casefold()
        ]
    if not matches:
        raise UserError(f'No microphone is named "{name}".' if name else "No microphone was found.")
    if len(names := sorted({device.name for device in matches})) > 1:
        raise UserError(f'"{name}" fits several microphones: {"; ".join(names)}.')
    return matches[0]
