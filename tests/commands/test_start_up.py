import subprocess
import sys

import pytest

PROGRAM = """
import sys
from topologies.commands.start_up import import_arrow_without_pandas
import_arrow_without_pandas()
import pyarrow
assert pyarrow.array(["a"]).to_pylist() == ["a"] and "pandas" not in sys.modules
import importlib.util
assert importlib.util.find_spec("pandas")
"""


@pytest.mark.slow
def test_arrow_leaves_pandas_unimported_but_within_reach():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
