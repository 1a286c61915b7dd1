"""A first look at a profile."""

import pstats
import re
from collections import Counter

from benchmarks.harness.report import print_table

SHOWN = 30


def print_hot_spots(path):
    if path.suffix == ".prof":
        pstats.Stats(str(path)).sort_stats("tottime").print_stats(SHOWN)
        return
    own, with_callees = Counter(), Counter()
    for line in path.read_text().splitlines():
        stack, _, samples = line.rpartition(" ")
        frames = re.sub(r":\d+\)", ")", stack or "outside Python").split(";")
        if "<frozen importlib._bootstrap>" in stack:
            frames = ["imports"]
        own[frames[-1]] += int(samples)
        with_callees.update(dict.fromkeys(frames, int(samples)))
    total = own.total()
    for title, ranking in ("Own time", own), ("With callees", with_callees):
        rows = [
            [frame, f"{own[frame] / total:.1%}", f"{with_callees[frame] / total:.1%}"]
            for frame, _ in ranking.most_common(SHOWN)
        ]
        print_table(f"{title}, of {total:,} samples", ["", "Own", "With callees"], rows)
