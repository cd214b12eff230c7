"""Events as text, for the outputs that have no room for their details."""

from streamer.messages import Event


def subject(event: Event) -> str:
    """A marker's label, or the name of a trigger or recording. Other events have none."""
    return str(event.details.get("label", event.details.get("name", "")))


def printable(text: str) -> str:
    """With tabs, newlines and other control characters spelled out, as in Python."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
