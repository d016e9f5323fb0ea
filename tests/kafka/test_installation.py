"""Riparian runs when it is installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.cluster import instance_records
from tests.support.data import ROOT, mixed_stream
from tests.support.runs import prediction_lines


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def from_wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def from_git(directory):
    """A repository of the working tree, so that changes are tested before they are committed."""
    for package in ("streams", "topologies"):
        shutil.copytree(ROOT / package, directory / package)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-C", directory, "-c", "user.name=Riparian", "-c", "user.email="]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run(*git, *arguments)
    return f"git+{directory.as_uri()}"


def lend_kernels(environment):
    [site] = environment.glob("lib/*/site-packages")
    for cached in (ROOT / "streams").rglob("*.nb[ic]"):
        (copy := site / cached.relative_to(ROOT)).parent.mkdir(exist_ok=True)
        shutil.copy(cached, copy)


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_demo_and_worker_run(source, model, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "source").mkdir()
    installed = tmp_path / "environment" / "bin"
    run(sys.executable, "-m", "venv", installed.parent)
    install = [installed / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt"]
    run(*install, source(tmp_path / "source"))
    if source is from_git:  # That an installation can compile them, the wheel shows.
        lend_kernels(installed.parent)

    assert "49,097" in run(installed / "riparian", "demo")

    stream = mixed_stream(2_000)
    model.start_worker(faust=installed / "faust").wait_for_log("Reading")
    model.produce(instance_records(stream))
    assert [record.value for record in model.consume(len(stream))] == prediction_lines(stream)
