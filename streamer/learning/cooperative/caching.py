"""An analysis of many recordings, of which only the new or changed ones are heard again."""

from collections.abc import Callable, Sequence
from pathlib import Path

from streamer.corpus import cache
from streamer.corpus.turns import Turns
from streamer.parallel import Advance, in_parallel

Analysis = Callable[[Turns, Advance], cache.Arrays]


def analyse_each(
    recordings: Sequence[Turns], analysis: Analysis, recipe: object, state_dir: Path, title: str
) -> list[cache.Arrays]:
    """`recipe` is all that the results depend on, beside the files and their rows' spans."""

    def key(turns: Turns) -> tuple[Path, str, Path, object]:
        return state_dir, turns.speaker, turns.file, (recipe, [row.frames for row in turns.rows])

    def load(turns: Turns, advance: Advance = lambda seconds: None) -> cache.Arrays:
        return cache.cached(*key(turns), lambda: analysis(turns, advance))

    new = [turns for turns in recordings if not cache.holds(*key(turns))]
    seconds = sum(turns.seconds for turns in new)
    results = dict(zip(new, in_parallel(load, [(t,) for t in new], title, seconds), strict=True))
    found = [results.get(turns) or load(turns) for turns in recordings]
    cache.trim(state_dir)
    return found
