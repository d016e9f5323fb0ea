"""A full disk, and the cache's fixture. `python -m tests.support.cache` writes a new version's."""

import errno
import itertools
import os
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from streams.cache import ArrayCache, npy
from streams.cache.directory import FORMAT_VERSION
from tests.support.data import ROOT

FIXTURE_ARRAYS = {
    ("train", "X"): np.arange(6.0).reshape(3, 2),
    ("train", "a/b é"): np.array(["cat", "dog"]),
    ("..", "long" * 100): np.array(7, np.int16),
}


def disk_full_after(arrays):
    write, written = npy.write, itertools.count()

    def write_or_fail(file, array):
        if next(written) >= arrays:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, array)

    return mock.patch.object(npy, "write", write_or_fail)


if __name__ == "__main__":
    fixture = ROOT / "tests" / "fixtures" / f"cache-v{FORMAT_VERSION}.zip"
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(fixture, "x") as archive:
        for key, array in FIXTURE_ARRAYS.items():
            ArrayCache(directory, store_on_disk=True).put(*key, array)
        for path in sorted(Path(directory).rglob("*")):
            archive.write(path, path.relative_to(directory))
