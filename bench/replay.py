"""Compiles models with two versions of aotc, and shows where the C differs and how the figures moved.

Exits with 1 if a figure is over 1% worse, an output is wrong, the compiler crashes, or a model is newly refused.
"""

import argparse
import json
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import TypeVar

from aotc import AotcError
from aotc.compiler.pipeline import import_model
from aotc.device.model import Feed, Interface
from bench.c_diff import (
    bare_code,
    changed_definitions,
    is_c,
    unified_diff,
    without_build_id,
)
from bench.cache import Cache, default_folder
from bench.metering import Figures, figures_of, measurement_key, meter
from bench.trees import Emitted, Tree, open_tree
from bench.workloads import ROOT, Workload, add_workload_arguments, chosen_workloads, exit_with

TOLERANCE = 0.01
DIFFS = ROOT / "build" / "replay"
_NAMES_SHOWN = 6
_Side = TypeVar("_Side")
_Result = TypeVar("_Result")


@dataclass
class Outcome:
    workload: Workload
    differences: list[str] = field(default_factory=list)
    diff: str = ""
    figures: tuple[Figures, Figures] | None = None
    seconds: tuple[float, float] = (0, 0)
    is_refused: bool = False  # by both
    failure: str = ""

    @property
    def ratios(self) -> dict[str, float]:
        before, after = self.figures or ({}, {})
        return {metric: after[metric] / before[metric] for metric in before}

    @property
    def worse(self) -> list[str]:
        return [metric for metric, ratio in self.ratios.items() if ratio > 1 + TOLERANCE]


@dataclass(frozen=True)
class Replay:
    base: Tree
    new: Tree
    cache: Cache
    is_loose: bool = False
    measures: str = "changed"  # or "none" or "all"

    def compare(self, workload: Workload) -> Outcome:
        outcome = Outcome(workload)
        try:
            before, after = _on_both_sides(lambda tree: tree.compile(workload), self.base, self.new)
            if before.refusal or after.refusal:
                outcome.is_refused = bool(before.refusal and after.refusal)
                if not before.refusal:
                    outcome.failure = f"Only the base compiles it. {after.refusal}"
                elif before.refusal != after.refusal:
                    outcome.differences = [f"refused: {before.refusal}", f"-> {after.refusal or 'compiles'}"]
                return outcome
            outcome.seconds = before.seconds, after.seconds
            self._find_differences(before, after, outcome)
            if self.measures == "all" or (self.measures == "changed" and outcome.differences):
                outcome.figures = _on_both_sides(lambda side: self._measure(workload, side), before, after)
        except AotcError as error:
            outcome.failure = str(error)
        return outcome

    def _find_differences(self, before: Emitted, after: Emitted, outcome: Outcome) -> None:
        for name in filter(is_c, before.files | after.files):
            if before.files.get(name) == after.files.get(name):
                continue
            old, new = (self._comparable(side, name) for side in (before, after))
            if old != new:
                names = changed_definitions(old, new)
                more = f", and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
                outcome.differences.append(f"{name}: {', '.join(names[:_NAMES_SHOWN])}{more}")
                outcome.diff += f"{name}: {', '.join(names)}\n{unified_diff(name, old, new)}"

    def _comparable(self, emitted: Emitted, name: str) -> str:
        text = without_build_id(self.cache.text(emitted.files[name])) if name in emitted.files else ""
        return bare_code(text) if self.is_loose else text

    def _measure(self, workload: Workload, emitted: Emitted) -> Figures:
        """The working tree's harness, meter and reference judge both sides."""
        options = workload.options
        files = {name: self.cache.text(key) for name, key in emitted.files.items()}

        def run() -> Figures:
            graph = import_model(workload.model, options)
            return figures_of(meter(files, _interface(files, options.name), graph, options, stepped=False))

        figures: Figures = self.cache.value("measured", measurement_key(files, workload.model, options), run)
        return figures


def _on_both_sides(act: Callable[[_Side], _Result], base: _Side, new: _Side) -> tuple[_Result, _Result]:
    try:
        before = act(base)
    except AotcError as error:
        raise type(error)(f"In the base: {error}") from None
    return before, act(new)


def _interface(files: Mapping[str, str], name: str) -> Interface:
    """From the manifest. It does not say where streamed rows go, which only stepping needs to know."""
    manifest = json.loads(files[f"{name}.json"])
    inputs, outputs = (tuple(port["nbytes"] for port in manifest[side]) for side in ("inputs", "outputs"))
    feeds = (Feed(0, 0, 0, 0),) if manifest["streams_input"] else ()
    return Interface(name, inputs, outputs, manifest["steps"], bool(manifest["memory"]["state"]), feeds)


def describe(outcome: Outcome) -> list[str]:
    lines = list(outcome.differences)
    if outcome.figures:
        before, after = outcome.figures
        moves = [
            f"{metric} {before[metric]:,}"
            + (f" -> {after[metric]:,} ({ratio - 1:+.2%})" if ratio != 1 else " =")
            + " WORSE" * (metric in outcome.worse)
            for metric, ratio in outcome.ratios.items()
        ]
        lines.append("; ".join(moves))
    return lines + ([f"FAILED: {outcome.failure}"] if outcome.failure else [])


def summarize(outcomes: Sequence[Outcome]) -> list[str]:
    differing, refused = sum(bool(each.differences) for each in outcomes), sum(each.is_refused for each in outcomes)
    before, after = (sum(each.seconds[side] for each in outcomes) for side in (0, 1))
    lines = [
        f"{len(outcomes)} cases: {differing} differ, {refused} are refused by both.",
        f"Processor time to compile: {before:.1f} s -> {after:.1f} s.",
    ]
    if measured := [each.ratios for each in outcomes if each.figures]:
        means = (f"{metric} {geometric_mean(each[metric] for each in measured) - 1:+.2%}" for metric in measured[0])
        lines.append(f"Geometric mean over {len(measured)} measured: {', '.join(means)}. Cycles are modelled.")
    lines += [f"WORSE: {each.workload.name}: {', '.join(each.worse)}" for each in outcomes if each.worse]
    return lines + [f"FAILED: {each.workload.name}" for each in outcomes if each.failure]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", nargs="?", default="HEAD", help="a git revision (HEAD)")
    add_workload_arguments(parser)
    parser.add_argument("--to", metavar="REVISION", help="in place of the working tree")
    parser.add_argument("--loose", action="store_true", help="ignore comments, and the hashes in generated names")
    parser.add_argument("--measure", choices=("none", "changed", "all"), default="changed", help="which cases to run")
    return parser.parse_intermixed_args()


def main() -> int:
    arguments, cache, outcomes = parse_arguments(), Cache(default_folder()), []
    workloads = chosen_workloads(arguments, spread=True)
    with open_tree(arguments.base, cache) as base, open_tree(arguments.to, cache) as new:
        shutil.rmtree(DIFFS, ignore_errors=True)
        DIFFS.mkdir(parents=True)
        replay = Replay(base, new, cache, arguments.loose, arguments.measure)
        with ThreadPoolExecutor(max(1, arguments.jobs)) as pool:
            for outcome in pool.map(replay.compare, workloads):
                outcomes.append(outcome)
                if lines := describe(outcome):
                    print(outcome.workload.name, *lines, sep="\n    ", flush=True)
                if outcome.diff:
                    name = re.sub(r"[/ ]", "-", outcome.workload.name)
                    (DIFFS / f"{name}.diff").write_text(outcome.diff, encoding="utf-8")
    print(*summarize(outcomes), sep="\n")
    if any(each.diff for each in outcomes):
        print(f"The diffs are in {DIFFS}.")
    return any(each.worse or each.failure for each in outcomes)


if __name__ == "__main__":
    exit_with(main)
