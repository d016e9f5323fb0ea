"""Running the `riparian` command as a user does."""

import csv
import subprocess

from tests.support.cluster import BIN, WAIT_SECONDS, environment_with


def riparian(*arguments, **settings):
    return subprocess.run(
        [BIN / "riparian", *map(str, arguments)],
        env=environment_with(**settings),
        capture_output=True,
        text=True,
        timeout=WAIT_SECONDS,
    )


def output_of(*arguments, **settings):
    result = riparian(*arguments, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def error_of(*arguments, **settings):
    """The one line that a failing command prints."""
    result = riparian(*arguments, **settings)
    assert result.returncode != 0
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


def write_csv(path, stream):
    names = sorted({name for features, _ in stream for name in features})
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*names, "label"])
        writer.writeheader()
        writer.writerows(features | {"label": label} for features, label in stream)
    return path
