"""Shows a classifier's scores: over the time of one sound, or for each of several files."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aotc.cli.terminal import say, say_table

if TYPE_CHECKING:
    from aotc.api.running import Results
    from aotc.api.scores import FileResult

_MOST_ROWS, _MOST_COLUMNS, _BAR_WIDTH = 20, 8, 32


def has_scores(results: "Results") -> bool:
    return bool(results.files) and results.files[0].predicted is not None


def say_scores(results: "Results") -> None:
    say("")
    if len(results.files) == 1 and results.files[0].runs > 1:
        _over_time(results, results.files[0])
    else:
        _by_file(results)


def _number(score: float | None) -> str:
    return f"{score:.3f}" if isinstance(score, float) else str(score)


def _name(names: Sequence[str], index: int | None) -> str:
    return names[index] if index is not None and 0 <= index < len(names) else str(index)


def _over_time(results: "Results", file: "FileResult") -> None:
    """A row has the highest of each score in its stretch, so that no peak is lost."""
    scores, step = next(iter(results.outputs.values())).reshape(file.runs, -1), file.seconds_per_run or 1
    highest = sorted(range(len(file.peaks)), key=lambda index: -file.peaks[index].score)
    columns, per_row, is_lone = sorted(highest[:_MOST_COLUMNS]), math.ceil(file.runs / _MOST_ROWS), len(highest) == 1
    least, span = float(scores.min()), float(scores.max()) - float(scores.min())
    rows = []
    for start in range(0, file.runs, per_row):
        stop = min(start + per_row, file.runs)
        tops = scores[start:stop, columns].max(0).tolist()
        bar = round(_BAR_WIDTH * (tops[0] - least) / span) if is_lone and 0 < span < math.inf else 0
        rows.append([f"{start * step:.2f} to {stop * step:.2f}", *map(_number, tops), "#" * bar])
    names = ["Score"] if is_lone else [_name(results.class_names, index) for index in columns]
    if not is_lone:
        rows.append(["Peak", *(_number(file.peaks[index].score) for index in columns), ""])
        rows.append(["at", *(f"{file.peaks[index].seconds:.2f} s" for index in columns), ""])
    say_table(["Seconds", *names, ""], rows, [len(columns) + 1])
    if is_lone:
        say(f"The peak is {_number(file.peaks[0].score)}, at {file.peaks[0].seconds:.2f} s.")
    elif len(columns) < len(highest):
        say(f"These are the {len(columns)} of {len(highest):,} scores with the highest peaks.")


def _by_file(results: "Results") -> None:
    files, names = results.files, results.class_names
    is_labelled = files[0].label is not None
    has_peak = len(files[0].peaks) == 1 and any(file.runs > 1 for file in files)
    rows = [
        [
            file.path,
            _name(names, file.predicted),
            _number(file.score),
            f"{file.peaks[0].seconds:.2f} s" if has_peak else "",
            f"should be {_name(names, file.label)}" if is_labelled and file.label != file.predicted else "",
        ]
        for file in files
    ]
    say_table(["File", "Class", "Peak" if has_peak else "Score", "At" * has_peak, ""], rows, [0, 1, 4])
    if is_labelled:
        say(f"{sum(file.label == file.predicted for file in files):,} of {len(files):,} are right.")
