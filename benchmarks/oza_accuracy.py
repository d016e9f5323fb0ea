"""Accuracy beside the oracle: MOA's OzaBoost with majority-class leaves."""

from statistics import mean

from benchmarks.learners import OZA_BOOST, OZA_BOOST_MC, name_of, read_blocks, run_moa, run_riparian
from benchmarks.tables import Result, print_header, print_row
from tests.support.data import STREAMS, read_stream

SEEDS = range(5)


def run():
    print_header("accuracy, %", "classes", "Riparian", "lowest to highest seed", "MOA-MC", "MOA")
    leads = []
    for path in sorted(STREAMS.glob("*.csv.gz")):
        blocks, stream = read_blocks(path), read_stream(path)
        classes = len({label for _, label in stream})
        ours = [100 * run_riparian(blocks, preset="oza", seed=seed).accuracy for seed in SEEDS]
        moa_mc, moa = (
            100 * run_moa(stream, each, 1)[0].accuracy for each in (OZA_BOOST_MC, OZA_BOOST)
        )
        if classes == 2:
            leads.append(mean(ours) - moa_mc)
        name, spread = name_of(path), f"{min(ours):.1f} to {max(ours):.1f}"
        print_row(name, classes, f"{mean(ours):.2f}", spread, f"{moa_mc:.2f}", f"{moa:.2f}")
    measure = (
        "`oza`: accuracy on two-class streams, against MOA OzaBoost with majority-class leaves"
    )
    return [Result(measure, f"{mean(leads):+.2f} points", "at least -2", mean(leads) >= -2)]
