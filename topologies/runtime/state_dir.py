"""What a process keeps on its own disk. It is all a cache of Kafka."""

import tempfile
import zlib

from streams.base.errors import RiparianError
from streams.store.part_cache import PartCache
from streams.store.store import Store
from topologies.runtime.snapshots import Local
from topologies.settings.environment import Settings
from topologies.topics.app import Storage


def local_parts(settings: Settings, storage: Storage, is_owner: bool = True) -> Local:
    store = Store(settings.state_dir)
    if storage.settled is None:
        return Local(store)
    # Models in two clusters may have one name.
    cluster = zlib.crc32(",".join(sorted(settings.broker)).encode())
    topic, shard = storage.settled
    name = f"{topic}-{cluster:08x}" + f"-{shard}" * bool(shard)
    return Local(store, PartCache(settings.state_dir, name, read_only=not is_owner))


def check_state_dir(settings: Settings) -> None:
    """At the start, since the state may not outgrow memory for days."""
    if directory := settings.state_dir:
        try:
            directory.expanduser().mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory.expanduser()).close()
        except OSError as error:
            reason = "It is a file" if isinstance(error, FileExistsError) else error.strerror
            raise RiparianError(
                f"RIPARIAN_STATE_DIR: {directory} cannot be written to: {reason}."
            ) from None
