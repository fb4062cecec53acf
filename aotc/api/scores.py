"""What a classifier made of each sound or picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aotc.data import Cases
from aotc.data.labels import deciding_run, predicted_class
from aotc.ir import Array, Graph

_MOST_SCORES = 1024


@dataclass(frozen=True)
class Peak:
    score: float  # as the output is given: stored, or dequantized
    seconds: float  # from the file's start to the end of the first run that gave it


@dataclass(frozen=True)
class FileResult:
    """The last three are of the first output, if that is a vector of scores."""

    path: str
    first_run: int
    runs: int
    seconds_per_run: float | None  # None for a picture
    label: int | None
    predicted: int | None
    score: float | None  # of that class, or the lone one
    peaks: tuple[Peak, ...]  # of each score, for a sound


def file_results(cases: Cases, stored: Array, given: Array, model: Graph) -> tuple[FileResult, ...]:
    """From the first output in all runs: its `stored` values, and those that the user is `given`."""
    type = next(iter(model.outputs.values())).type
    are_scores, results = max(type.shape, default=1) == type.elements <= _MOST_SCORES, []
    for source, label in zip(cases.sources, _labels(cases), strict=True):
        runs = slice(source.cases.start, source.cases.stop)
        scores, seconds = given[runs].reshape(len(source.cases), -1), source.seconds_per_case
        deciding = deciding_run(stored[runs], bool(model.states))
        results.append(
            FileResult(
                path=str(source.path),
                first_run=runs.start,
                runs=len(scores),
                seconds_per_run=seconds,
                label=label,
                predicted=predicted_class(stored[runs][deciding], type) if are_scores else None,
                score=scores[deciding].max().item() if are_scores else None,
                peaks=tuple(_peak(each, seconds) for each in scores.T) if are_scores and seconds else (),
            )
        )
    return tuple(results)


def _labels(cases: Cases) -> Sequence[int | None]:
    """Those of an array's cases are no file's."""
    return cases.labels.tolist() if cases.sources and cases.labels is not None else [None] * len(cases.sources)


def _peak(scores: Array, seconds_per_run: float) -> Peak:
    run = int(np.argmax(scores))
    return Peak(scores[run].item(), round((run + 1) * seconds_per_run, 6))
