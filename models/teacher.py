"""What the early layers of whisper-small (Radford et al. 2023) make of the corpora's speech.

Only early layers carry emotion across languages. The teacher costs twenty times what its student
does, so it hears each piece of speech once, clean, with its matrices in 8 bits.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import nn
from torch.nn import functional

from models.corpora import cached, read_corpus
from streamer.features.encoder.networks import log_mel
from streamer.units import FRAME_SAMPLES, Floats, Samples, frames_in

MODEL = "openai/whisper-small"
WIDTH, HEADS = 768, 12
LAYERS, FIRST_TAUGHT = 5, 2  # the third to the fifth teach
LONGEST_FRAMES = frames_in(4)


class Piece(NamedTuple):
    speaker: str
    samples: Samples


class Layer(nn.Module):
    """Its parts have the names of the published weights."""

    def __init__(self) -> None:
        super().__init__()
        parts = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({p: nn.Linear(WIDTH, WIDTH, p != "k_proj") for p in parts})
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.self_attn_layer_norm(x)
        query, key, value = (
            self.self_attn[f"{part}_proj"](normed).view(1, len(x), HEADS, -1).transpose(1, 2)
            for part in "qkv"
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.self_attn["out_proj"](mixed.transpose(1, 2).reshape(x.shape))
        return x + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(x))))


class Teacher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(80, WIDTH, 3, padding=1)
        self.conv2 = nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(1500, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        with safe_open(hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
            names = self.state_dict()
            self.load_state_dict({name: file.get_tensor(f"model.encoder.{name}") for name in names})

    @torch.inference_mode()
    def forward(self, samples: Samples) -> Floats:
        """(frames, layers × WIDTH): the layer-normed states."""
        x = torch.from_numpy(log_mel(samples)).float()
        x = functional.gelu(self.conv2(functional.gelu(self.conv1(x)))).T
        x = x.contiguous() + self.embed_positions.weight[: len(x)]
        states = []
        for layer in self.layers:
            x = layer(x)
            states.append(functional.layer_norm(x, (WIDTH,)))
        taught = torch.cat(states[FIRST_TAUGHT:], dim=1)
        return ((taught[::2] + taught[1::2]) / 2).half().numpy()


def pieces_of(folder: Path) -> list[Piece]:
    """A corpus's speech, without the silence around its clips, and with long clips cut up."""
    clips = read_corpus(folder)
    if folder.name == "crema-d":  # whole, its twelve sentences would be nearly half of everything
        clips = clips[::2]  # by their order, 93% of these are sad, disgusted or happy
    pieces = []
    for clip in clips:
        frames = _trimmed(clip.samples.reshape(-1, FRAME_SAMPLES))
        parts = np.array_split(frames, -(-len(frames) // LONGEST_FRAMES))
        pieces += [Piece(clip.speaker, part.ravel()) for part in parts]
    return pieces


@cached
def teacher_states(folder: Path) -> Floats:
    """One row for each frame of `pieces_of(folder)`."""
    rule = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    teacher = torch.ao.quantization.quantize_dynamic(Teacher(), rule)
    return np.concatenate([teacher(piece.samples) for piece in pieces_of(folder)])


def _trimmed(frames: Samples) -> Samples:
    level = 10 * np.log10(frames.astype(np.float32).var(axis=1) + 1e-3)
    floor, peak = np.percentile(level, 5), level.max()
    loud = np.flatnonzero(level >= max(peak - 35, floor + 0.3 * (peak - floor)))
    return frames[loud[0] : loud[-1] + 3]
