class RiparianError(Exception):
    """Something that the user can put right. The message is one line that says how."""


class BrokenLogError(RiparianError):
    """Internal events are missing, unreadable, or disagree with a replay."""


class UnusableRecordError(RiparianError):
    """One record is at fault. The message is the reason; the caller adds where it was."""


def printable(text: str) -> str:
    """Users' text on one line, with no power over a terminal or a log."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
