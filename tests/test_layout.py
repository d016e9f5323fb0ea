import ast
import subprocess
import sys

from tests.support.data import ROOT


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").split(".")[0]


def test_streams_knows_nothing_of_kafka_faust_or_the_command_line():
    imported = {
        name for path in (ROOT / "streams").rglob("*.py") for name in imported_packages(path)
    }
    assert "numba" in imported
    assert not imported & {"topologies", "faust", "mode", "aiokafka", "kafka", "typer", "rich"}


def test_stale_schemas_are_noticed(tmp_path):
    script = [sys.executable, ROOT / "scripts" / "schemas"]
    subprocess.run([*script, tmp_path], check=True)
    assert subprocess.run([*script, "--check", tmp_path]).returncode == 0
    (tmp_path / "prediction.schema.json").write_text("{}")
    assert subprocess.run([*script, "--check", tmp_path]).returncode == 1


def test_a_worker_has_no_kernel_left_to_compile_once_it_is_ready():
    script = """
import gc, numba, topologies.embedded
topologies.embedded.compile_kernels()
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
print({len(each.signatures) for each in kernels if type(each._cache).__name__ == "_KernelCache"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1}\n"
