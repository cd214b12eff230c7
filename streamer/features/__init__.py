"""From speech to the numbers that models read."""

from streamer.units import View

# Change a view's name whenever its features or the gate change. Pools and cached features made
# with other settings are then refused, not misread.
FEATURE_SETTINGS: dict[View, str] = {"lld": "compare-low-delay-1", "encoder": "whisper-tiny-0"}
VIEW_SIZES: dict[View, int] = {"lld": 172, "encoder": 1536}
