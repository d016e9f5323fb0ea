"""Runs Riparian beside its peers, and prints each figure with its target."""

import argparse
import platform
import sys

from benchmarks import accuracy, embedded, over_kafka, slices, startup
from benchmarks.tables import print_targets
from tests.support.data import STREAMS

BENCHMARKS = {
    "accuracy": accuracy.run,
    "embedded": embedded.run,
    "kafka": over_kafka.run_throughput,
    "delay": over_kafka.run_delay,
    "slices": slices.run,
    "startup": startup.run,
}

parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
if not STREAMS.is_dir() and set(names) - {"slices", "startup"}:
    parser.error(f"the streams are not in {STREAMS}; docs/benchmarks.md lists them")

print(f"Python {platform.python_version()} on {platform.machine()}\n")
results = [result for name in names for result in BENCHMARKS[name]()]
print_targets(results)
sys.exit(0 if all(result.is_met for result in results) else 1)
