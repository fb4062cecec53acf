"""Runs a range of trials on a core, with the compilers and flags in turn."""

import traceback
from collections import Counter

from aotc.targets.cores import find_target
from tests.support.differential.bundle import run_bundle
from tests.support.differential.trials import random_trial
from tests.support.handwritten import require_tools_for
from tests.support.running import OPTIMISED_SANITIZERS, SANITIZERS

_HOST_BUILDS = [{"cc": "gcc", "cflags": flags} for flags in (*[SANITIZERS] * 19, OPTIMISED_SANITIZERS)]
_CORE_BUILDS = [{}, {"cflags": "-Os", "vlen": 256}, {"cc": "clang"}, {"cflags": "-O1", "vlen": 1024}]
BUNDLE = 50


def run_trials(core, seeds):
    """What is wrong with each seed that fails, and how many trials reached each kernel, pass, operator and option."""
    target, faults, reached = find_target(core), {}, Counter()
    require_tools_for(target)
    builds = _HOST_BUILDS if core == "host" else _CORE_BUILDS
    for start in range(0, len(seeds), BUNDLE):
        trials = []
        for seed in seeds[start : start + BUNDLE]:
            trial = random_trial(core, seed)
            try:
                reached += trial.reached
                assert trial.built.files
                trials.append(trial)
            except Exception:
                faults[seed] = traceback.format_exc(limit=-4)
        if trials:
            faults |= run_bundle(trials, target, **builds[seeds[start] // BUNDLE % len(builds)])
    return faults, reached
