"""The second view: what a small speech encoder, whisper-tiny's, makes of the latest speech."""

from streamer.features.encoder.view import EncoderView

__all__ = ["EncoderView"]
