"""`python benchmarks/run.py CASE` runs a learning benchmark. `CASE --help` lists its flags."""

import argparse

import outside_cases
import so101_cases
from from_recordings import fewer_passes, from_recordings, through_lerobot_rollout
from full_size import full_size
from on_the_arm import attempts_in_the_twin, on_the_arm, second_task
from recipes import recipes
from runner import run
from twins import twins

CASES = {
    case.__name__: case
    for case in (
        recipes,
        full_size,
        from_recordings,
        fewer_passes,
        through_lerobot_rollout,
        on_the_arm,
        second_task,
        attempts_in_the_twin,
        twins,
        so101_cases.pick,
        so101_cases.pick_real,
        so101_cases.lora,
        so101_cases.deployment,
        so101_cases.own_task,
        so101_cases.more_demonstrations,
        so101_cases.colors,
        so101_cases.other_world,
        outside_cases.outside_task,
        outside_cases.real_ppo,
        outside_cases.suite,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    run(CASES[chosen.case], chosen.flags)
