"""From speech frames to the feature vectors of each view."""

from streamer.features.frontend import Frame
from streamer.features.statistics import VoiceStatistics
from streamer.features.track import Heard
from streamer.settings import Settings
from streamer.units import Floats, View, frames_in

# This much silence clears the short memory, so that one trial does not colour the next.
MEMORY_FRAMES = frames_in(2)


class Listener:
    def __init__(self, settings: Settings, live: bool = False) -> None:
        self._statistics = VoiceStatistics()
        self._last_seq: int | None = None
        self.encoder = None
        if settings.encoder.enabled:
            from streamer.features.encoder import EncoderView

            self.encoder = EncoderView(settings, live)

    def hear(self, frame: Frame) -> Heard | None:
        """None unless the frame is speech."""
        seq, level_db, _, audio, llds = frame
        if llds is None or audio is None or level_db is None:
            return None
        fresh = self._last_seq is None or seq - self._last_seq > MEMORY_FRAMES
        self._last_seq = seq
        if fresh:
            self._statistics.reset()
        features: dict[View, Floats] = {"lld": self._statistics.update(llds)}
        if self.encoder:
            if fresh:
                self.encoder.reset()
            if (encoded := self.encoder.push(audio)) is not None:
                features["encoder"] = encoded
        return Heard(seq, fresh, level_db, features)

    def forget(self) -> None:
        """Clears the short memory."""
        self._last_seq = None

    def close(self) -> None:
        if self.encoder:
            self.encoder.close()
