"""No option writes a file under a name that promises another format."""

import pytest
from typer.main import get_command

from streams.base.errors import RiparianError
from topologies.commands.cli import cli


@pytest.mark.parametrize(
    ("command", "suffixes"),
    [
        ("evaluate rows.csv --report", ".pdf .PNG .md .json .jsonl .csv .html.gz"),
        ("evaluate rows.csv --predictions", ".html .pdf .avro .model"),
        ("evaluate rows.csv --save", ".pkl .onnx .json .csv .zip"),
        ("predict a.model rows.csv --output", ".xml .csv"),
        ("export", ".onnx .json"),
        ("demo --output", ".tsv .pdf .json"),
        ("kmeans rows.csv -k 2 --assignments", ".png .tsv"),
        ("profile rows.csv --output", ".html .yaml .xlsx"),
        ("tune --template_config_path t --config_table u --output_config_path", ".json .yaml"),
    ],
)
def test_a_misleading_name_is_refused_before_any_work(command, suffixes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix in suffixes.split():
        with pytest.raises(RiparianError, match=r"its name cannot end in \.\w+\. Use \."):
            get_command(cli)([*command.split(), f"out{suffix}"], standalone_mode=False)
    assert list(tmp_path.iterdir()) == []
