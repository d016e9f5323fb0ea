"""Runs Riparian beside its peers, and prints each figure with its target."""

import argparse
import platform
import sys

from benchmarks import (
    ablation,
    accuracy,
    aggregator,
    cache,
    cards_over_kafka,
    cores,
    corrections,
    endurance,
    history,
    ingest,
    input_drift,
    intervals,
    kmeans,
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
    whole_commands,
)
from benchmarks.tables import print_targets
from tests.support.data import STREAMS

BENCHMARKS = {
    "lightgbm": retraining.run,
    "ablation": ablation.run,
    "million": long_streams.run_rate,
    "aggregator": aggregator.run,
    "pauses": long_streams.run_pauses,
    "accuracy": accuracy.run_real,
    "treatments": accuracy.run_treatments,
    "generators": accuracy.run_generators,
    "rare": rare_class.run,
    "corrections": corrections.run,
    "regression": regression.run,
    "intervals": intervals.run,
    "history": history.run_generated,
    "cards": history.run_cards,
    "cards-kafka": cards_over_kafka.run,
    "history-cost": history.run_cost,
    "speed": speed.run,
    "one-row": one_row.run,
    "cores": cores.run,
    "stages": stages.run,
    "endurance": endurance.run,
    "sparse": sparse.run,
    "reading": reading.run,
    "json-lines": whole_commands.run_json_lines,
    "vowpal-wabbit": whole_commands.run_vowpal_wabbit,
    "ingest": ingest.run,
    "cache": cache.run,
    "oza-accuracy": oza_accuracy.run,
    "oza-speed": oza_speed.run,
    "kafka": over_kafka.run_throughput,
    "delay": over_kafka.run_delay,
    "serving": serving.run,
    "soak": soak.run,
    "soak-short": soak.run_short,
    "roles": roles.run,
    "shards": shards.run_speed,
    "shards-accuracy": shards.run_accuracy,
    "shards-kafka": shards_over_kafka.run,
    "snapshots": recovery.run_snapshots,
    "restarts": recovery.run_restarts,
    "standby": operating.run_standby,
    "commands": operating.run_commands,
    "waiting": recovery.run_waiting,
    "large-state": large_state.run,
    "burst": recovery.run_burst,
    "slices": slices.run,
    "startup": startup.run,
    "input-drift": input_drift.run,
    "status": status.run,
    "kmeans-speed": kmeans.run_speed,
    "kmeans-inertia": kmeans.run_inertia,
    "kmeans-memory": kmeans.run_memory,
    "kmeans-pause": kmeans_pause.run,
    "profile-speed": profiling.run_speed,
    "profile-drops": profiling.run_drops,
    "profile-streams": profiling.run_streams,
}
NEED_NO_DATA = {"ingest"}
NEED_NO_DATA |= {"generators", "endurance", "sparse", "waiting", "large-state", "slices", "startup"}
NEED_NO_DATA |= {"cores", "roles", "cache", "history", "profile-speed", "profile-drops"}
NEED_NO_DATA |= {"corrections", "standby", "commands", "status", "serving", "shards-kafka"}
NEED_NO_DATA |= {name for name in BENCHMARKS if name.startswith("kmeans")}


def main():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if not STREAMS.is_dir() and set(names) - NEED_NO_DATA:
        parser.error(
            f"the streams are not in {STREAMS}. Name their directory in RIPARIAN_BENCHMARK_DATA, "
            "as docs/reference/benchmarks.md describes."
        )

    print(f"Python {platform.python_version()} on {platform.machine()}\n")
    results = [result for name in names for result in BENCHMARKS[name]()]
    if results:
        print_targets(results)
    sys.exit(0 if all(result.is_met for result in results) else 1)


if __name__ == "__main__":
    main()
