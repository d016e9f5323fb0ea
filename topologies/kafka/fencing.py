"""Shutting out a processor's former owner, which may only be frozen.

Starting a producer under a transactional id raises that id's epoch, and Kafka refuses the old
epoch's transactions. Predictions should not wait for transactions, so they go through a plain
producer that borrows the same id and epoch. A partition that has had one of its records refuses
older epochs too. The borrowing uses private hooks of aiokafka.
"""

from aiokafka import AIOKafkaProducer

from topologies.kafka.connection import Connection

_TRANSACTION_SECONDS = 600


def owning_producer(connection: Connection, name: str) -> AIOKafkaProducer:
    return connection.client(
        AIOKafkaProducer,
        transactional_id=name,
        transaction_timeout_ms=1_000 * _TRANSACTION_SECONDS,
        retry_backoff_ms=20,
    )


async def claim(owner: AIOKafkaProducer, connection: Connection) -> None:
    await connection.start(
        owner,
        if_brokers_answer=(
            "Kafka has no transaction coordinator, which snapshots need. With fewer than three "
            "brokers, set their transaction.state.log.replication.factor and min.isr to 1."
        ),
    )


def borrow_epoch(producer: AIOKafkaProducer, owner: AIOKafkaProducer) -> None:
    """Call it before the producer starts."""
    lender = owner._txn_manager
    producer._txn_manager.set_pid_and_epoch(lender.producer_id, lender.producer_epoch)
