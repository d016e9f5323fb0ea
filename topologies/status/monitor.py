"""Looking at a broker's models, again and again. Each look reads only what is new."""

from collections.abc import Sequence

from topologies.kafka.connection import Connection
from topologies.status.history import History
from topologies.status.models import Status


class Monitor:
    """Keep one. It holds no connection between calls, and raises `RiparianError`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def status(self, names: Sequence[str] = ()) -> Status:
        """Of these models, or of all. Whether a role is behind shows from the second look on."""
        raise NotImplementedError

    def history(self, name: str) -> History:
        """As of the last `status` that covered the model, and empty before that."""
        raise NotImplementedError
