"""Writes reference.npz: what the reference implementation of Whisper makes of our demo clip.

Run it with a Python that has torch, transformers and soundfile, which the project does not need.
"""

from pathlib import Path

import numpy as np

MODEL = "openai/whisper-tiny"
HERE = Path(__file__).parent
EVERY = 5  # of the positions, to keep the file small


def main():
    import soundfile
    import torch
    from transformers import WhisperFeatureExtractor, WhisperModel

    clip, rate = soundfile.read(HERE.parents[2] / "config" / "demo.opus", dtype="int16")
    window = clip[rate : rate + round(0.96 * rate)]
    sound = (window - window.mean()) * 0.05 / window.std()
    extractor = WhisperFeatureExtractor.from_pretrained(MODEL)
    mel = extractor(sound, sampling_rate=rate, padding="longest", return_tensors="pt")
    mel = mel.input_features.clamp(min=mel.input_features.max() - 60 / 40)

    # It insists on 30 s, unless it is given fewer positions.
    encoder = WhisperModel.from_pretrained(MODEL).encoder.eval()
    positions = encoder.config.max_source_positions = mel.shape[-1] // 2
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[:positions]
    )
    with torch.no_grad():
        states = torch.cat(encoder(mel, output_hidden_states=True).hidden_states[1:4])
    np.savez_compressed(
        HERE / "reference.npz",
        window=window,
        log_mel=mel[0].numpy(),
        positions=np.arange(0, positions, EVERY),
        states=states[:, ::EVERY].numpy(),
    )


if __name__ == "__main__":
    main()
