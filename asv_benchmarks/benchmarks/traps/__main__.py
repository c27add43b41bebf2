"""``python -m benchmarks.traps [count] [first seed] [families]``: so many draws of each family."""

import sys
from collections import Counter

from . import FAMILIES, attempt

if __name__ == "__main__":
    count, first = (*map(int, sys.argv[1:3]), *(50, 0)[len(sys.argv) - 1 :])
    for family in sys.argv[3:] or FAMILIES:
        verdicts = Counter()
        for seed in range(first, first + count):
            verdict, seconds, remark = attempt(family, seed)
            verdicts[verdict] += 1
            print(f"{family} {seed}, {verdict} in {seconds:.2f} s, {remark}", flush=True)
        print(f"{family}: {dict(verdicts)}")
