from streams.errors import BrokenLogError

DIVERGED = (
    "A replay of this model's log has made different decisions from the first run. "
    "Run every worker with the same release and settings, on the same kind of machine."
)


def repeated_items(what: str, first: int, expected: int) -> int:
    """How many leading items of a block have been received before. A gap is an error."""
    if first > expected:
        raise BrokenLogError(
            f"{what} {expected:,} to {first - 1:,} are missing from the model's internal topics, "
            "so it cannot go on. Start a model under a new name."
        )
    return expected - first
