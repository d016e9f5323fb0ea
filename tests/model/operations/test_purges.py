import struct

import numpy as np
import pytest

from streams.events.editing import Cell
from streams.history.columns import keys_of_cells
from streams.trees.vocabulary.identifiers import fingerprints
from tests.support.operating import Operated, purchases

AMOUNT = 77.123456789  # of the one card's rows
STREAM = [
    (row | {"amount": AMOUNT} if row["card"] == "card-007" and at > 300 else row, truth)
    for at, (row, truth) in enumerate(purchases(5_000))
]


def model_with_all_kinds_of_state(stream=STREAM, **settings):
    model = Operated(2, **settings)
    model.feed(stream[:3_000])
    model.do("tag", name="old")
    model.feed(stream[3_000:4_000], labelled=False)
    model.label(3_000, stream[3_000:3_300])
    return model


def traces_of(column, text, number=0.0):
    [key] = keys_of_cells([Cell(column, text, number)])[column]
    if text is None:
        return [struct.pack("<d", key)]
    return [text.encode(), b"%d" % fingerprints([(column, text)])[0], struct.pack("<d", key)]


def test_nothing_stored_names_a_forgotten_entity(preset):
    model = model_with_all_kinds_of_state(entities=["card", "shop", "card+shop"], **preset)
    traces = traces_of("card", "card-007")
    assert all(each in model.stored_bytes() for each in traces)
    waiting = sum(row["card"] == "card-007" for row, _ in STREAM[3_300:4_000])
    report = model.do("forget", values=[("card", "card-007")])
    assert report.summary.startswith(f"Removed {waiting} waiting rows") and report.purges == 1
    # Its own, 8 with a shop, and its pairs with the shops and its address from either side.
    assert int(report.summary.split()[-4]) >= 1 + 8 + 8 + 8
    stored = model.stored_bytes()
    assert [each for each in traces if each in stored] == []
    assert all(each in stored for each in traces_of("card", "card-008"))
    assert model.aggregator.join.count("waiting_rows") == 700 - waiting
    learned = model.aggregator.learned_rows
    model.label(3_300, STREAM[3_300:4_000])
    assert model.aggregator.learned_rows == learned + 700 - waiting
    model.do("rollback", wanted="old")
    assert [each for each in traces if each in model.stored_bytes()] == []
    assert model.accuracy_on(STREAM[4_000:]) > 0.75


def test_its_learned_rows_go_and_the_others_stay():
    model = model_with_all_kinds_of_state()
    before = model.checked_file().arrays
    report = model.do("forget", values=[("card", "card-007")])
    rows = sum(row["card"] == "card-007" for row, _ in STREAM[:3_300])
    assert f" {rows - 1} learned rows" in report.summary  # In its first row it had no id.
    after = model.checked_file().arrays
    assert AMOUNT in before["window.cell_value"] and AMOUNT not in after["window.cell_value"]
    assert (after["sample.rows"]["weight"] < 1e-9).sum() > rows // 2
    assert (after["window.rows"]["weight"] == before["window.rows"]["weight"]).mean() > 0.97


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        (4711, {}),
        ("4711", {"entities": ["card"]}),
        ("04711", {"categorical": ["card"]}),
        (4111111111111111111, {}),
    ],
)
def test_a_value_is_found_as_it_is_typed(value, settings):
    def with_numbers(row):
        return row | {"card": value if row["card"] == "card-007" else int(row["card"][-3:])}

    model = model_with_all_kinds_of_state([(with_numbers(r), t) for r, t in STREAM], **settings)
    waiting = sum(row["card"] == "card-007" for row, _ in STREAM[3_300:4_000])
    summary = model.do("forget", values=[("card", str(value))]).summary
    assert summary.startswith(f"Removed {waiting} waiting rows") and " 0 learned" not in summary
    assert 4711 not in model.checked_file().arrays["window.cell_value"]


def test_a_forgotten_entity_starts_afresh_and_the_others_history_stays():
    model, plain = (model_with_all_kinds_of_state(entities=["card"]) for _ in range(2))
    model.do("forget", values=[("card", "card-007")])
    tables = [each.checked_file().arrays["history.tables.1"] for each in (model, plain)]
    [key] = keys_of_cells([Cell("card", "card-007")])["card"]
    assert tables[0].tobytes() == tables[1][tables[1][:, 0] != key].tobytes()


def test_a_date_is_refused_since_only_its_parts_are_kept():
    assert Operated().do("forget", values=[("born", "1990-01-15")]).is_refused


def test_a_misspelt_column_is_pointed_out():
    report = model_with_all_kinds_of_state().do("forget", values=[("Card", "card-007")])
    assert report.summary.startswith("Removed 0") and 'no column "Card"' in report.notes[0]


@pytest.mark.parametrize("column", ["email", "card", "amount"])
def test_a_newly_ignored_column_is_purged_for_good(column, preset):
    model = model_with_all_kinds_of_state(**preset)
    trace = {"email": b"@example.com", "card": b"card-0", "amount": struct.pack("<d", AMOUNT)}
    assert trace[column] in model.stored_bytes()
    assert model.do("configure", values={"ignore": [column]}).purges == 1
    model.label(3_300, STREAM[3_300:3_600])
    model.feed(STREAM[4_000:4_500], labelled=False)
    model.do("rollback", wanted="old")
    model.feed(STREAM[4_500:])
    assert trace[column] not in model.stored_bytes()
    names = [name for name, _ in model.checked_file().vocabulary.features]
    assert names and not np.char.count(names, column).any()
    assert model.aggregator.join.count("waiting_rows") == 900
