def command() -> None:
    """List the microphones."""
    from streamer.audio.devices import input_devices

    devices = input_devices()
    for device in devices:
        default = ", the default" if device.is_default else ""
        print(f"{device.name}  ({device.channels} channels, {device.rate:.0f} Hz{default})")
    if not devices:
        print("No microphone was found. `affect-streamer demo` needs none.")
