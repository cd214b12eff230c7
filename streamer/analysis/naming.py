"""A name for each recording's output, such that none takes another's."""

import re
from collections import Counter
from collections.abc import Sequence

from streamer.corpus.turns import Turns

MAX_NAME_BYTES = 200  # leaves room for a number, a suffix and a draft's longer name


def output_names(batch: Sequence[Turns], reserved: Sequence[str] = ()) -> list[str]:
    """The file's stem. Where stems clash, what tells them apart is added, or else a number.

    Case does not tell names apart, since many file systems ignore it.
    """
    speakers = Counter(turns.file for turns in batch)
    stems = Counter(file.stem.casefold() for file in speakers)
    places = Counter((file.parent, file.stem.casefold()) for file in speakers)
    wishes = []
    for turns in batch:
        file, stem = turns.file, turns.file.stem.casefold()
        words = [file.stem]
        if stems[stem] > places[file.parent, stem]:
            words.insert(0, file.absolute().parent.name)
        if places[file.parent, stem] > 1:
            words.append(file.suffix[1:])
        if speakers[file] > 1:
            words.append(re.sub(r"[^\w-]+", "-", turns.speaker))
        shortened = "_".join(words).encode(errors="replace")[:MAX_NAME_BYTES]
        wishes.append(shortened.decode(errors="ignore"))

    taken = {name.casefold() for name in reserved}
    numbers: Counter[str] = Counter()
    names = []
    for wish in wishes:
        name = wish
        while name.casefold() in taken:
            numbers[wish] += 1
            name = f"{wish}_{numbers[wish] + 1}"
        taken.add(name.casefold())
        names.append(name)
    return names
