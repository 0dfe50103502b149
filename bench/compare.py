#!/usr/bin/env python3
"""What a change costs: run `weft bench` of two builds in turn, and print the ratios of their median times."""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("old", type=Path, help="a build folder")
    parser.add_argument("new", type=Path)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="one collective, and options of `weft bench`")
    arguments = parser.parse_args()

    times: dict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(arguments.runs):
        for index, build in enumerate([arguments.old, arguments.new]):
            printed = subprocess.check_output([build / "bin/weft", "bench", *arguments.options, "--json"])
            for row in json.loads(printed)["rows"]:
                times[row["bytes"]][index].append(row["us"])
    ratios = []
    for size, runs in times.items():
        old, new = map(statistics.median, runs)
        ratios.append(new / old)
        print(f"{size:10} B {old:10.2f} us {new:10.2f} us {new / old:6.3f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
