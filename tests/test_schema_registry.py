import asyncio
import threading
from datetime import datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streams.errors import RiparianError
from tests.support.broker import unused_address
from tests.support.registry import PASSWORD, USER, Registry, settings_for
from tests.support.runs import Record
from tests.support.shapes import as_avro, orders
from topologies.schema_registry import SchemaRegistry
from topologies.security_settings import SecuritySettings

[ORDER] = orders(1)


@pytest.fixture
def server():
    with Registry() as running:
        yield running


def client_of(url, password=PASSWORD, patience_seconds=30):
    return SchemaRegistry(SecuritySettings(**settings_for(url, password)), patience_seconds)


def fetch(registry, *values):
    asyncio.run(registry.fetch_for("orders", [Record(0, None, value) for value in values]))


def test_what_confluents_serializer_writes_is_read_with_its_references(server):
    client = SchemaRegistryClient({"url": server.url, "basic.auth.user.info": f"{USER}:{PASSWORD}"})
    options = {"auto.register.schemas": False, "use.latest.version": True}
    options["subject.name.strategy.type"] = "TOPIC"
    typed = {"amount": Decimal(str(ORDER["amount"])), "at": datetime.fromisoformat(ORDER["at"])}
    context = SerializationContext("orders", MessageField.VALUE)
    record = AvroSerializer(client, conf=options)(ORDER | typed, context)
    registry = client_of(server.url)
    fetch(registry, record)
    assert registry.schemas.decode(record) == ORDER


def test_each_schema_is_asked_for_once_even_if_there_is_none(server):
    registry = client_of(server.url)
    for _ in range(2):
        fetch(registry, as_avro(ORDER), b"\0\0\0\0\x09abc", b"{}", b"\0", None)
    assert sorted(server.requests) == [
        "/schemas/ids/7",
        "/schemas/ids/9",
        "/subjects/card/versions/1",
    ]


def test_binary_keys_cost_a_few_requests_and_keep_no_other_topic_from_its_schema(server):
    registry = client_of(server.url)
    longs = [Record(0, (n << 30).to_bytes(8), b"\0\xc1\xf3\xa2\x01") for n in range(1, 5_000)]
    asyncio.run(registry.fetch_for("labels", longs))
    assert server.requests == ["/schemas/ids/64", "/schemas/ids/128", "/schemas/ids/192"]
    asyncio.run(registry.fetch_for("orders", [Record(0, as_avro(ORDER), b"{}")]))
    assert registry.schemas.decode(as_avro(ORDER)) == ORDER


def test_an_outage_is_waited_out_and_makes_no_dead_letter(server):
    registry, server.is_down = client_of(server.url), True
    threading.Timer(0.5, setattr, [server, "is_down", False]).start()
    fetch(registry, as_avro(ORDER))
    assert (registry.schemas.decode(as_avro(ORDER)), registry.problem) == (ORDER, None)
    assert server.requests.count("/schemas/ids/7") > 1


def test_a_wrong_password_or_address_is_named_and_the_password_is_not(server):
    asyncio.run(client_of(server.url).check())
    with unused_address() as address:
        for registry, message in (
            (client_of(server.url, "s3cret"), "refuses this user"),
            (client_of(f"{server.url}/wrong", patience_seconds=0), "gives HTTP 404"),
            (client_of(f"http://{address}", patience_seconds=0), "No schema registry answers"),
        ):
            with pytest.raises(RiparianError, match=message) as raised:
                fetch(registry, as_avro(ORDER))
            assert "s3cret" not in str(raised.value)
