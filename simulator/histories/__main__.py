"""Plays many histories, or replays and shrinks one. `make histories` runs it."""

import argparse
import os
import sys
from multiprocessing import Pool

from phasegate.sandbox.isolation import forget_aws_settings
from phasegate.simulator.histories.generator import FIRST_WITH_WAVES, draw_history
from phasegate.simulator.histories.player import Result, play
from phasegate.simulator.histories.shrinker import shrink

# moto never frees what a sandbox has stored in it, so a worker is replaced after so many seeds.
_SEEDS_PER_WORKER = 200


def examine(seed: int) -> Result:
    result = play(draw_history(seed))
    return shrink(result) if result.violations else result


def replay(seed: int) -> int:
    result = play(draw_history(seed))
    print(result)
    if not result.violations:
        return 0
    print(f"\nShrunk:\n{shrink(result)}")
    return 1


def survey(seeds: list[int]) -> int:
    failed = []
    with Pool(os.cpu_count(), maxtasksperchild=_SEEDS_PER_WORKER) as pool:
        for seed, result in zip(seeds, pool.imap(examine, seeds), strict=True):
            if result.violations:
                failed.append(seed)
                print(f"{result}\nReplay it with: make histories SEED={seed}\n", flush=True)
    print(f"{len(seeds)} histories. Seeds with a violation: {failed or 'none'}.")
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this history, and shrink it if it fails")
    parser.add_argument("--first", type=int, default=0, help="the first seed to play")
    parser.add_argument("--count", type=int, default=2000, help="how many seeds to play")
    parser.add_argument("--waves", type=int, help="how many more, with promotions: by default half")
    arguments = parser.parse_args()
    forget_aws_settings()
    if arguments.seed is not None:
        return replay(arguments.seed)
    first, later = arguments.first, arguments.first + FIRST_WITH_WAVES
    waves = arguments.count // 2 if arguments.waves is None else arguments.waves
    return survey([*range(first, first + arguments.count), *range(later, later + waves)])


if __name__ == "__main__":
    sys.exit(main())
