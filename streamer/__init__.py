"""Affect Streamer: a speaker's valence and arousal, 25 times a second."""

__version__ = "0.1.0"
