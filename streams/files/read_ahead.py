"""Reading a file on a thread of its own, while its earlier rows are learned."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from streams.events.rows import RowBlock
from streams.files.file_bytes import is_repeatable
from streams.files.reading import Reading
from streams.kernels.second_thread import usable_cores

_BLOCKS_AHEAD = 8  # A chunk of text is parsed at once, and makes up to about so many.


def read_ahead(reading: Reading, blocks: Iterator[RowBlock]) -> Iterator[RowBlock]:
    """The same blocks, and any error in its turn."""
    # A thread that waits for a pipe could not be stopped.
    if usable_cores() == 1 or not is_repeatable(reading):
        yield from blocks
        return
    thread = ThreadPoolExecutor(1, "riparian-reading")
    try:
        coming = deque(thread.submit(next, blocks, None) for _ in range(_BLOCKS_AHEAD))
        while (block := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, blocks, None))
            yield block
    finally:
        thread.shutdown(cancel_futures=True)
