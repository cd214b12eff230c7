"""The starter pool and the gate on real recordings. benchmarks/ has the full runs."""

import numpy as np

from streamer.audio.file import in_blocks, read_blocks
from streamer.corpus.public import find_clips, join_clips, targets_at
from streamer.crm.ccc import pearson
from streamer.pipeline import estimates, extract, score


def test_arousal_follows_an_actor_whom_the_pool_never_heard(corpora, starter, settings):
    samples, spans = join_clips(find_clips(corpora / "ravdess" / "Actor_01"))
    track = extract(in_blocks(samples), settings)
    arousal = score(track, starter, settings)[:, 0]
    given = np.isfinite(arousal)
    assert given.mean() > 0.9
    assert pearson(arousal[given], targets_at(track.seq, spans)[given, 0]) > 0.4


def test_noise_seldom_gets_a_value(corpora, starter, settings):
    valued = [
        estimate.arousal is not None
        for path in sorted(corpora.glob("noise/*/*"))
        for estimate in estimates(read_blocks(path), starter, settings)
    ]
    assert len(valued) > 1000 and np.mean(valued) < 0.02
