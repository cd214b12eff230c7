"""What a faulty microphone or cable delivers never gives a NaN, a crash or a value beyond ±1."""

import math

import msgspec
import numpy as np
import pytest
import soxr

from streamer.audio.file import read_blocks
from tests.support.speech import estimates, speech, write_wav

FAULTS = {
    "clipped": lambda x: (x * 100, 16_000),
    "DC offset": lambda x: (x / 2 + 15_000, 16_000),
    "8 kHz": lambda x: (soxr.resample(x, 16_000, 8000), 8000),
    "one dead channel": lambda x: (np.column_stack([0 * x, x]), 16_000),
    "opposed channels": lambda x: (np.column_stack([x, -x]), 16_000),
    "dropouts": lambda x: (x * (np.arange(len(x)) % 4000 > 700), 16_000),
}
SPEECHLESS = {
    "all zero": lambda x: (0 * x, 16_000),
    "stuck at full scale": lambda x: (0 * x - 32_768, 16_000),
}


@pytest.mark.parametrize("name", [*FAULTS, *SPEECHLESS])
def test_stays_finite_and_in_range(name, tmp_path, starter, settings):
    samples, rate = (FAULTS | SPEECHLESS)[name](speech(6).astype(np.float32))
    wav = write_wav(tmp_path / "faulty.wav", samples.clip(-32_768, 32_767), rate)
    rows = list(estimates(read_blocks(wav), starter, settings))

    assert len(rows) == 150
    cells = [cell for row in rows for cell in msgspec.structs.astuple(row)]
    assert all(math.isfinite(cell) for cell in cells if isinstance(cell, float))
    values = [value for row in rows for value in (row.arousal, row.valence) if value is not None]
    assert all(-1 <= value <= 1 for value in values)
    assert len(values) > 100 if name in FAULTS else not values
    if name == "clipped":
        assert sum(row.clipped for row in rows) > 100
