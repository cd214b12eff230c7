"""Where messages go."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamer.errors import missing_extra
from streamer.messages import Output
from streamer.settings import Settings


def open_outputs(settings: Settings) -> list[Output]:
    """The optional outputs that the settings ask for."""
    outputs: list[Output] = []
    with ExitStack() as on_failure:
        if settings.outputs.osc:
            with _needing_extra("osc"):
                from streamer.outputs.osc import OscOutput
            outputs.append(OscOutput(settings))
            on_failure.callback(outputs[-1].close)
        if settings.outputs.lsl:
            with _needing_extra("lsl", ", or on ARM run `affect-streamer listen --lsl` on a PC"):
                from streamer.outputs.lsl import LslOutput
            outputs.append(LslOutput(settings))
        on_failure.pop_all()
    return outputs


@contextmanager
def _needing_extra(extra: str, alternative: str = "") -> Iterator[None]:
    try:
        yield
    except (ImportError, RuntimeError):  # pylsl raises the latter when it finds no liblsl
        raise missing_extra(extra, alternative) from None
