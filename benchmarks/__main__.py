"""Runs Riparian beside its peers, and prints each figure with its target."""

import argparse
import platform
import sys
import time
import traceback

from benchmarks import (
    ablation,
    accuracy,
    aggregator,
    cache,
    cards_over_kafka,
    cores,
    corrections,
    endurance,
    fitting,
    formats,
    history,
    ingest,
    input_drift,
    intervals,
    kmeans,
    kmeans_auto,
    kmeans_pause,
    large_state,
    long_streams,
    one_row,
    operating,
    over_kafka,
    oza_accuracy,
    oza_speed,
    profiling,
    rare_class,
    reading,
    recovery,
    regression,
    retraining,
    roles,
    serving,
    shards,
    shards_over_kafka,
    slices,
    soak,
    sparse,
    speed,
    stages,
    startup,
    status,
    store,
    whole_commands,
)
from benchmarks.tables import Result, print_targets
from tests.support.data import STREAMS

ON_REAL_STREAMS = {
    "lightgbm": retraining.run,
    "ablation": ablation.run,
    "fitting": fitting.run,
    "million": long_streams.run_rate,
    "pauses": long_streams.run_pauses,
    "accuracy": accuracy.run_real,
    "treatments": accuracy.run_treatments,
    "rare": rare_class.run,
    "regression": regression.run,
    "intervals": intervals.run,
    "cards": history.run_cards,
    "cards-kafka": cards_over_kafka.run,
    "history-cost": history.run_cost,
    "speed": speed.run,
    "one-row": one_row.run,
    "stages": stages.run,
    "first-run": startup.run_first,
    "reading": reading.run,
    "json-lines": whole_commands.run_json_lines,
    "vowpal-wabbit": whole_commands.run_vowpal_wabbit,
    "oza-accuracy": oza_accuracy.run,
    "oza-speed": oza_speed.run,
    "kafka": over_kafka.run_throughput,
    "delay": over_kafka.run_delay,
    "soak": soak.run,
    "soak-short": soak.run_short,
    "shards": shards.run_speed,
    "shards-accuracy": shards.run_accuracy,
    "snapshots": recovery.run_snapshots,
    "restarts": recovery.run_restarts,
    "burst": recovery.run_burst,
    "input-drift": input_drift.run,
    "profile-streams": profiling.run_streams,
}
ON_GENERATED_ROWS = {
    "aggregator": aggregator.run,
    "generators": accuracy.run_generators,
    "corrections": corrections.run,
    "history": history.run_generated,
    "cores": cores.run,
    "endurance": endurance.run,
    "sparse": sparse.run,
    "ingest": ingest.run,
    "formats": formats.run,
    "cache": cache.run,
    "serving": serving.run,
    "roles": roles.run,
    "shards-kafka": shards_over_kafka.run,
    "standby": operating.run_standby,
    "commands": operating.run_commands,
    "waiting": recovery.run_waiting,
    "large-state": large_state.run,
    "store": store.run,
    "slices": slices.run,
    "startup": startup.run,
    "status": status.run,
    "kmeans-speed": kmeans.run_speed,
    "kmeans-inertia": kmeans.run_inertia,
    "kmeans-memory": kmeans.run_memory,
    "kmeans-auto": kmeans_auto.run,
    "kmeans-pause": kmeans_pause.run,
    "profile-speed": profiling.run_speed,
    "profile-drops": profiling.run_drops,
}
BENCHMARKS = ON_REAL_STREAMS | ON_GENERATED_ROWS


def main():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if not STREAMS.is_dir() and set(names) & set(ON_REAL_STREAMS):
        parser.error(
            f"the streams are not in {STREAMS}. Name their directory in RIPARIAN_BENCHMARK_DATA, "
            "as docs/reference/benchmarks.md describes."
        )

    print(f"Python {platform.python_version()} on {platform.machine()}")
    missed = [result for name in names for result in _run(name) if not result.is_met]
    print(f"\n## Targets missed: {len(missed)}")
    print_targets(missed)
    sys.exit(1 if missed else 0)


def _run(name):
    print(f"\n## {name}", flush=True)
    started = time.perf_counter()
    try:
        results = BENCHMARKS[name]()
    except Exception:  # Hours of other benchmarks may be still to come.
        traceback.print_exc()
        results = [Result(name, "failed", "runs to its end", False)]
    print_targets(results)
    print(f"\n`{name}` took {(time.perf_counter() - started) / 60:.1f} minutes.", flush=True)
    return results


if __name__ == "__main__":
    main()
