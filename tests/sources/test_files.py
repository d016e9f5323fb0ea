"""A file as people save it reads like the clean one, or gets an error that names the cause."""

import gzip
import json

import pytest

from streams.errors import RiparianError
from streams.limits import MAX_FEATURES, MAX_RECORD_BYTES
from streams.sources.files import RowFile
from streams.sources.reading import Reading

CLEAN = "amount,shop,label\n1234.5,Malmö,yes\n-0.25,Lund,no\n,Lund,\n7,,yes\n"
ROWS = [
    {"id": 0, "features": {"amount": 1234.5, "shop": "Malmö"}, "label": "yes"},
    {"id": 1, "features": {"amount": -0.25, "shop": "Lund"}, "label": "no"},
    {"id": 2, "features": {"shop": "Lund"}},
    {"id": 3, "features": {"amount": 7}, "label": "yes"},
]
EVENTS = "".join(json.dumps(row) + "\n" for row in ROWS)
FLAT = "".join(json.dumps(row["features"] | {"label": row.get("label")}) + "\n" for row in ROWS)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", batch_size=4096, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        blocks = RowFile(Reading(path, **options)).blocks(batch_size)
        return [json.loads(line) for block in blocks for line in block.to_json()]

    return read


SAME_TABLE = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip("\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "grouped with points": SEMICOLONS.replace("1234", "1.234"),
    "grouped with commas": CLEAN.replace("1234.5", '"1,234.50"'),
    "accounting": CLEAN.replace("-0.25", "($0.25)"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "title": "Orders in May\n\n" + CLEAN,
    "padded title": "Orders in May,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "two files joined": CLEAN.replace("\n,", "\n\ufeffamount,shop,label\n,"),
    "a word for no label": CLEAN.replace("Lund,\n", "Lund,?\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "words for missing": CLEAN.replace("\n,", "\nN/A,").replace("7,,", "7,NULL,"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_csv_as_people_save_it(read, name):
    assert read(SAME_TABLE[name]) == ROWS


@pytest.mark.parametrize("content", [EVENTS, FLAT, "\ufeff" + FLAT.replace("\n", "\r\n\r\n")])
def test_json_lines_hold_events_or_flat_records(read, content):
    assert read(content, "rows.jsonl") == ROWS


@pytest.mark.parametrize(("name", "content"), [("ROWS.CSV.GZ", CLEAN), ("rows.jsonl.gz", FLAT)])
def test_gzip(read, name, content):
    assert read(gzip.compress(content.encode()), name) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"), [("rows.csv", CLEAN), ("rows.jsonl", FLAT.replace("\\u00f6", "ö"))]
)
def test_another_encoding_must_be_named(read, name, content, encoding):
    with pytest.raises(RiparianError, match="--encoding"):
        read(content.encode(encoding), name)
    assert read(content.encode(encoding), name, encoding=encoding) == ROWS


@pytest.mark.parametrize(("name", "content"), [("rows.csv", CLEAN), ("rows.jsonl", FLAT)])
def test_any_column_can_be_the_target(read, name, content):
    first = {"id": 0, "features": {"amount": 1234.5, "label": "yes"}, "label": "Malmö"}
    assert read(content, name, target="shop")[0] == first
    with pytest.raises(RiparianError, match=r'no column "Shop".*Did you mean --target shop\?'):
        read(content, name, target="Shop")


def test_labels_keep_the_type_that_they_spell(read):
    labels = [row["label"] for row in read("x,y\n0,1\n0,1.5\n0,TRUE\n0,007\n")]
    assert repr(labels) == repr([1, 1.5, True, "007"])


def test_an_ambiguous_decimal_mark_must_be_named(read):
    content = "x;y\n1.234;a\n"
    with pytest.raises(RiparianError, match=r'"1\.234".*--decimal'):
        read(content)
    assert [read(content, decimal=mark)[0]["features"]["x"] for mark in ".,"] == [1.234, 1234]


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("rows.csv", "x,y\n", "{0},c\n"), ("rows.jsonl", "", '{{"x": {0}, "y": "c"}}\n')],
)
def test_a_long_file_is_streamed_in_order(read, tmp_path, name, header, line):
    rows = read(header + "".join(map(line.format, range(200_000))), name, batch_size=1_000)
    assert [(row["id"], row["features"]["x"]) for row in rows] == [(n, n) for n in range(200_000)]

    with (tmp_path / name).open("a") as file:
        file.write("far,too,many,cells\n")
    blocks = RowFile(Reading(tmp_path / name)).blocks(1_000)
    assert next(blocks).rows == 1_000
    with pytest.raises(RiparianError, match=r"line 200,00[12]"):
        list(blocks)


BAD_FILES = {
    "empty.csv": ("", "has no rows"),
    "header-only.csv": ("x,y\n", "has no rows"),
    "one-column.csv": ("x\n1\n2\n", "only one column"),
    "no-header.csv": ("1.5,2.5,a\n3.5,1.0,b\n", "line 1: expected the column names"),
    "two-headers.csv": ("x,z,y\nkg,m,kind\n1,3,a\n2,5,b\n", "line 2: .* second header row"),
    "twins.csv": ("x,x,y\n1,2,a\n", '2 columns are named "x"'),
    "ragged.csv": ("x,y\n1,a\n\n2,b,c\n3,a\n", "line 4: 3 cells, where the header on line 1 has 2"),
    "open-quote.csv": ('x,y\n1,a\n1,a\n2,"b\n3,a\n', "quote"),
    "long-line.csv": ("x,y\n" + "1" * MAX_RECORD_BYTES + ",a\n", "line 2: longer than"),
    "wide.csv": (",".join(f"c{n}" for n in range(MAX_FEATURES + 1)), "more than 20,000 columns"),
    "plain.csv.gz": (CLEAN, "cannot be read"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
    "lines.txt": (FLAT, "name it .jsonl"),
    "weka.arff": ("% Iris\n@RELATION iris\n@DATA\n1,a\n2,b\n", "is ARFF"),
    "zipped.csv": (gzip.compress(CLEAN.encode()), "If it is compressed"),
    "empty.jsonl": ("\n", "has no rows"),
    "broken.jsonl": (FLAT + "\n{oops\n", "line 6: not JSON"),
    "array.json": (json.dumps(ROWS), "line 1: JSON, but not an object"),
    "nested.jsonl": ('{"a": {"b": 3}, "a.b": 4, "y": 1}', "line 1: two values are named 'a.b'"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_an_error_that_names_the_cause(read, name):
    content, message = BAD_FILES[name]
    with pytest.raises(RiparianError, match=f"{name}.*{message}"):
        read(content, name)
