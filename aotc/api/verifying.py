"""Proves that a device computes what the reference does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aotc.api.devices import case_bytes, open_device, output_arrays, report_progress
from aotc.api.distances import Comparison, Distance
from aotc.api.judging import Fault, Judge
from aotc.api.report import write_report
from aotc.api.running import reference_outputs, restarts
from aotc.api.tracing import Culprit, WrongElement
from aotc.compiler.cases import read_input
from aotc.compiler.pipeline import Build, Model, build
from aotc.data import Cases, Data, generate_cases
from aotc.data.labels import accuracy, class_numbers
from aotc.device.agent import Agent, RunReport
from aotc.device.connect import Setup
from aotc.device.slots.format import ModelImage
from aotc.errors import InputError
from aotc.ir import Array
from aotc.ops.sliding import runs_to_fill
from aotc.options import Options
from aotc.progress import Progress
from aotc.saving import save_arrays

DEFAULT_CASES = 3
_MOST_FILLING_CASES = 200  # which come on top for a sliding window
MAX_CASES = 100_000


@dataclass(frozen=True)
class Mismatch:
    case: int
    output: WrongElement | None  # None if the outputs were right, but a layer or the guard bytes were not
    culprit: Culprit | None
    saved_input: Path | None

    def __str__(self) -> str:
        symptom = f"in output {self.output.tensor!r}, {self.output}" if self.output else "guard bytes were overwritten"
        if not self.output and self.culprit and self.culprit.element:
            symptom = "the outputs happen to agree, but a layer before them does not"
        lines = [f"Case {self.case}: {symptom}."]
        if self.culprit is None:
            lines.append(
                "Stepping the schedule found no step at fault. If the error comes and goes, suspect flash wait states, "
                "power, or an interrupt or DMA that writes to the arena. If it repeats in QEMU, please report it."
            )
        else:
            wrong = self.culprit.element or "it wrote outside the arena or the state"
            lines.append(f"The first wrong layer is {self.culprit.layer!r}, at step {self.culprit.step}: {wrong}.")
        return "\n".join([*lines, *([f"The input is saved in {self.saved_input}."] if self.saved_input else [])])


@dataclass(frozen=True)
class Verification:
    """True if every case matched. Whatever the device could not measure is None."""

    place: str
    compiler: str | None
    cases: int  # those whose outputs matched
    is_exact: bool  # False if a layer has float sums or calls the C library, and so has a tolerance
    mismatch: Mismatch | None
    count: int | None  # for one inference, as the mean over the cases
    counter: str | None  # the unit of `count`
    stack_bytes: int | None
    flash_bytes: int | None  # of the whole image, the agent included and external weights left out
    ram_bytes: int | None  # likewise, with the stack that the model used
    accuracy: float | None
    notes: tuple[str, ...]
    distances: tuple[Distance, ...] = ()  # from the outputs that the data holds

    def __bool__(self) -> bool:
        return self.mismatch is None

    def __str__(self) -> str:
        lines = [f"Ran on {self.place}" + (f", built by {self.compiler}." if self.compiler else "."), *self.notes]
        if self.mismatch:
            return "\n".join([*lines, "FAILED: the device differs from the reference.", str(self.mismatch)])
        figures = {
            "Time": self.count and f"{self.count:,} {self.counter} for each inference",
            "Stack": self.stack_bytes and f"{self.stack_bytes:,} bytes at the deepest",
            "Guards": "the bytes around the arena are intact",
            "Image": self.flash_bytes and f"{self.flash_bytes:,} bytes of flash, {self.ram_bytes:,} of RAM",
            "Accuracy": self.accuracy is not None and f"{self.accuracy:.2%} on the device",
        }
        lines += [f"{label:9}{figure}" for label, figure in figures.items() if figure]
        lines += map(str, self.distances)
        how = "bit for bit" if self.is_exact else "within the float tolerance"
        return "\n".join([*lines, f"PASSED: {self.cases} of {self.cases} cases match the reference {how}."])


def verify(
    model: Model,
    data: Data | None = None,
    options: Options | None = None,
    *,
    labels: Path | str | Array | None = None,
    cases: int | None = None,
    independent: bool = False,
    every_layer: bool = True,
    save_input: Path | str | None = None,
    progress: Progress | None = None,
    report: Path | str | None = None,
    image: Path | str | None = None,
    **overrides: Any,
) -> Verification:
    """Runs the first `cases` of `data`, or generated ones. It stops at a mismatch, and traces that to its layer.

    With `every_layer`, the first case is also compared after each step of the schedule. With an `image` of the model,
    that file is what runs, at its own address and for its own core.
    """
    options, sent = (options or Options()).updated(overrides), ModelImage.read(Path(image)) if image else None
    if sent and not (options.target or options.board):
        options = replace(options, target=sent.header.target)
    built = build(model, options, progress, is_image=sent is not None)
    chosen = choose_cases(built, data, labels, cases)
    result = verify_build(
        built,
        chosen,
        count=cases,
        independent=independent,
        every_layer=every_layer,
        save_input=save_input,
        progress=progress,
        image=sent,
    )
    if report:
        write_report(built, report, verdict=str(result))
    return result


def choose_cases(built: Build, data: Data | None, labels: Path | str | Array | None, count: int | None) -> Cases:
    if count is not None and not 1 <= count <= MAX_CASES:
        raise InputError(f"The number of cases must be from 1 to {MAX_CASES:,}, not {count}.")
    if data is None:
        if labels is not None:
            raise InputError("Labels need the data that they describe. Give it with --input.")
        filling = min(runs_to_fill(built.graph), _MOST_FILLING_CASES)
        return generate_cases(built.graph.inputs, count or DEFAULT_CASES + filling)
    cases = read_input(built.graph, data, built.options, labels)
    examples, kind = len(cases.examples), "file" if cases.sources else "case"
    classes = None if cases.labels is None else class_numbers(cases.labels, examples)
    if cases.labels is not None and classes is None:
        problem = (
            f"There are {examples} {kind}s, and the labels are {cases.labels.dtype}{list(cases.labels.shape)}. "
            f"Accuracy needs a class number or a one-hot row for each {kind}."
        )
        if labels is not None:
            raise InputError(problem)
        cases = replace(cases, warnings=(*cases.warnings, problem))  # they may be the targets of a regression
    return replace(cases, labels=classes)


def verify_build(
    built: Build,
    cases: Cases,
    *,
    count: int | None = None,
    independent: bool = False,
    every_layer: bool = True,
    save_input: Path | str | None = None,
    progress: Progress | None = None,
    image: ModelImage | None = None,
) -> Verification:
    """Runs the first `count` of the cases."""
    comparison, labels = Comparison(built.graph, cases), cases.labels
    cases = replace(cases, arrays=tuple(array[:count] for array in cases.arrays))
    is_sequence = bool(built.graph.states) and not independent
    reports, scores, mismatch = list[RunReport](), list[Array](), None
    with open_device(built, image) as (agent, setup):
        report_progress(agent, cases, progress)
        judge = Judge(built, agent, cases, is_sequence)
        for index, expected in enumerate(reference_outputs(built.graph, cases, independent)):
            if restarts(built.graph, cases, index, independent):
                agent.rewind([])
            inference = agent.infer(case_bytes(cases, index))
            got = output_arrays(built, inference.outputs)
            fault = judge.fault(index, got, expected)
            if fault or inference.report.overrun:
                wrong, culprit = fault or Fault(None, judge.culprit(index))
                mismatch = Mismatch(index, wrong, culprit, _save(cases, judge.leading_to(index), save_input))
                break
            reports.append(inference.report)
            comparison.add(index, got)
            scores.append(got[0])
        # A softmax or an argmax hides most small errors, such as one wrong weight.
        if not mismatch and every_layer and (culprit := judge.culprit(0)):
            mismatch = Mismatch(0, None, culprit, _save(cases, range(1), save_input))
    stack_bytes = max((report.stack_bytes for report in reports), default=0)
    return Verification(
        place=setup.place + (f", from the image at {image.header.address:#010x}" if image else ""),
        compiler=setup.compiler,
        cases=len(reports),
        is_exact=judge.is_exact,
        mismatch=mismatch,
        count=_mean_count(reports, setup),
        counter=setup.counter or None,
        stack_bytes=stack_bytes or None,
        flash_bytes=setup.image.flash_bytes - built.signature.memory.external if setup.image else None,
        ram_bytes=setup.image.ram_bytes + stack_bytes if setup.image else None,
        accuracy=None if labels is None or mismatch else accuracy(labels, cases.examples, scores, built.graph),
        notes=(
            *dict.fromkeys(built.import_notes + cases.warnings),
            *comparison.notes,
            *setup.notes,
            *_link_notes(agent),
        ),
        distances=comparison.distances(),
    )


def _save(cases: Cases, suspects: range, path: Path | str | None) -> Path | None:
    if path is None:
        return None
    save_arrays(Path(path), {f"in{index}": array[suspects] for index, array in enumerate(cases.arrays)})
    return Path(path)


def _mean_count(reports: Sequence[RunReport], setup: Setup) -> int | None:
    ticks = sum(report.ticks for report in reports)
    return round(ticks / len(reports) / setup.ticks_per_unit) if ticks and setup.counter else None


def _link_notes(agent: Agent) -> list[str]:
    return [f"The device was reset {agent.resets} time(s) along the way. Check its power."] if agent.resets else []
