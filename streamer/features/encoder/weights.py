"""Gets the published weights, and makes the graph of them."""

import hashlib
import logging
from pathlib import Path

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors import SafetensorError, safe_open

from streamer.errors import UserError
from streamer.features.encoder.graph import build_graph
from streamer.files import replacing
from streamer.units import Floats

log = logging.getLogger(__name__)

MODEL, FILE = "openai/whisper-tiny", "model.safetensors"
REVISION = "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
# Of the tensors that the graph uses. Other Whispers have the same shapes, and would give a pool
# features that look right and mean nothing.
SHA256 = "9160c88220b4552959de3d5735d674677d96b081e69e903882ff23ebbdf119ea"
CURE = (
    f"Download https://huggingface.co/{MODEL}/resolve/main/{FILE} (151 MB) on any computer, "
    'and name its folder in your --config file: weights = "FOLDER" under [encoder].'
)


def write_graph(weights: str, graph: Path) -> None:
    """`weights` is the user's folder or file, or empty for the model hub."""
    file = Path(weights) if weights else _from_hub()
    if file.is_dir():
        file /= FILE
    if not file.is_file():
        raise UserError(f"The encoder's weights are not at {file}. {CURE}")
    foreign = UserError(f"{file} is damaged, or is not {MODEL}. {CURE}")
    digest = hashlib.sha256()
    try:
        with safe_open(file, "numpy") as tensors:

            def weight(name: str) -> Floats:
                tensor: Floats = tensors.get_tensor(f"model.encoder.{name}")
                digest.update(tensor.tobytes())
                return tensor

            model = build_graph(weight)
    except SafetensorError:
        raise foreign from None
    if digest.hexdigest() != SHA256:
        raise foreign
    with replacing(graph) as output:
        output.write(model.SerializeToString())


def _from_hub() -> Path:
    if isinstance(cached := try_to_load_from_cache(MODEL, FILE, revision=REVISION), str):
        return Path(cached)
    try:
        # Without a network this fails at once, where the download would retry for half a minute.
        get_hf_file_metadata(hf_hub_url(MODEL, FILE, revision=REVISION))
        log.info("Fetching the weights of %s (151 MB). This happens once.", MODEL)
        return Path(hf_hub_download(MODEL, FILE, revision=REVISION))
    except Exception as error:  # the hub passes on those of whichever HTTP client it uses
        reason = type(error).__name__
        raise UserError(f"The encoder's weights could not be fetched ({reason}). {CURE}") from error
