"""Gathers sounds or pictures into cases, with the labels that their folders give."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aotc.compiler.cases.pictures import Normalization, PictureInput, picture_shapes
from aotc.compiler.cases.sounds import SoundInput
from aotc.compiler.features import sample_rate
from aotc.data import Cases, Data, Source, read_labels
from aotc.data.files import MAX_DATA_BYTES
from aotc.data.folders import CLASS_LIST, class_order, files_under, subfolder_of
from aotc.data.media import Medium, medium_of, require_contents
from aotc.data.sounds import in_hops, in_windows, read_sound
from aotc.errors import InputError, naming
from aotc.ir import Array, Graph
from aotc.ops.camera import DecodeFrame
from aotc.options import Options
from aotc.problems import Warn


class _Notes(list[str]):
    """Says once what was done to many files."""

    def __init__(self) -> None:
        super().__init__()
        self._files = defaultdict[str, list[Path]](list)

    def on(self, file: Path) -> Warn:
        return lambda change: self._files[change].append(file)

    def all(self) -> tuple[str, ...]:
        return (*self, *(f"In {_some(files)}, {change}." for change, files in self._files.items()))


def named_media(data: Data) -> list[Path]:
    """Its paths, if the data is folders, sounds or pictures."""
    parts = [data] if isinstance(data, str | Path) else data if isinstance(data, Sequence) else []
    paths = [Path(part) for part in parts if isinstance(part, str | Path)]
    is_media = len(paths) == len(parts) and all(path.is_dir() or _medium(path) for path in paths)
    return paths if is_media else []


def read_media(
    paths: Sequence[Path],
    graph: Graph,
    model: Graph,
    options: Options,
    normalization: Normalization | None,
    labels: Path | str | Array | None = None,
) -> Cases:
    """For the input of `graph`, which is the `model` or its front end."""
    if len(graph.inputs) != 1:
        raise InputError(
            f"Sounds and pictures are for a model with one input, and this has {len(graph.inputs)}. "
            "Tie any that are state with --state, or give arrays."
        )
    notes, folder = _Notes(), paths[0] if len(paths) == 1 and paths[0].is_dir() else None
    medium, files = _gather(paths, graph, notes.append)
    classes, names = _classes(folder, files, model, labels, notes.append) if folder else ({}, ())
    files = list(classes) or files
    if len(files) * graph.inputs[0].type.nbytes > MAX_DATA_BYTES:
        raise _too_much()
    parts: Iterator[tuple[Array, float | None]]
    if medium is Medium.PICTURE:
        parts = _pictures(files, graph, normalization, notes)
    elif normalization:
        raise InputError("--input-mean and --input-std are for pictures. Leave them out, or give arrays.")
    else:
        is_labelled = bool(classes) or labels is not None
        parts = _sounds(files, graph, sample_rate(options), notes, bool(model.states), is_labelled=is_labelled)
    arrays, sources = list[Array](), list[Source]()
    for file, (array, seconds) in zip(files, parts, strict=True):
        start = sources[-1].cases.stop if sources else 0
        if (start + len(array)) * array[0].nbytes > MAX_DATA_BYTES:
            raise _too_much()
        arrays.append(array)
        sources.append(Source(file, range(start, start + len(array)), seconds))
    return Cases(
        (np.concatenate(arrays),),
        had_case_axis=bool(folder) or sources[-1].cases.stop > 1,
        labels=np.array(list(classes.values())) if classes else None if labels is None else read_labels(labels),
        warnings=notes.all(),
        sources=tuple(sources),
        class_names=names,
    )


def _too_much() -> InputError:
    return InputError(f"The files make more than {MAX_DATA_BYTES >> 20:,} MB of cases. Give fewer.")


def _some(files: Sequence[Path]) -> str:
    return f"{files[0]}" + f" and {len(files) - 1:,} more" * (len(files) > 1)


def _medium(path: Path) -> Medium | None:
    with naming(path):
        return medium_of(path)


def _gather(paths: Sequence[Path], graph: Graph, note: Warn) -> tuple[Medium, list[Path]]:
    """Where there are both sounds and pictures, the model's input decides."""
    media = {file: _medium(file) for path in paths for file in (files_under(path) if path.is_dir() else [path])}
    if not (found := set(filter(None, media.values()))):
        raise InputError(f"{_some(paths)}: It holds no sounds or pictures. Give arrays as one .npz or .npy file.")
    takes_pictures = picture_shapes(graph.inputs[0]) or any(type(node.op) is DecodeFrame for node in graph.nodes)
    medium = found.pop() if len(found) == 1 else Medium.PICTURE if takes_pictures else Medium.SOUND
    if strays := [file for file, each in media.items() if each is not medium and file.name != CLASS_LIST]:
        note(f"Left out, as no {medium}: {_some(strays)}.")
    return medium, [file for file, each in media.items() if each is medium]


def _classes(
    folder: Path, files: Sequence[Path], model: Graph, labels: Path | str | Array | None, note: Warn
) -> tuple[dict[Path, int], tuple[str, ...]]:
    """The class of each file that has one, and the classes' names as far as they are known."""
    places = {file: place for file in files if (place := subfolder_of(file, folder))}
    subfolders, (output_name, output) = sorted(set(places.values())), next(iter(model.outputs.items()))
    if not subfolders or not (labels is None or isinstance(labels, str | Path)):
        return {}, ()
    is_class_number = output.type.elements == 1 and output.type.dtype.is_integer and not output.type.quant
    count = None if is_class_number else max(2, output.type.elements)
    try:
        numbers, names = class_order(folder, subfolders, count, labels or model.labels.get(output_name), note)
    except InputError as error:
        if labels:
            raise
        note(f"The subfolders are not taken as labels. {error}")  # the model may be no classifier
        return {}, ()
    if loose := [file for file in files if file not in places]:
        note(f"Left out, as in no class's subfolder: {_some(loose)}.")
    return {file: numbers[place] for file, place in places.items()}, names


def _pictures(
    files: Sequence[Path], graph: Graph, normalization: Normalization | None, notes: _Notes
) -> Iterator[tuple[Array, None]]:
    taker = PictureInput.of(graph, normalization, notes.append)
    for file in files:
        with naming(file):
            require_contents(file)
            case = taker.read(file, notes.on(file))
        yield case, None


def _sounds(
    files: Sequence[Path], graph: Graph, rate: int | None, notes: _Notes, is_stream: bool, *, is_labelled: bool
) -> Iterator[tuple[Array, float]]:
    """Each file's cases, and how long one of them lasts."""
    taker, length, common_rate = SoundInput.of(graph, notes.append), graph.inputs[0].type.elements, rate
    for file in files:
        with naming(file):
            require_contents(file)
            sound = read_sound(file, rate, note := notes.on(file))
            if common_rate is None:
                common_rate = sound.rate
                notes.append(f"The model is taken to hear {sound.rate:,} Hz. If it does not, add --sample-rate.")
            if sound.rate != common_rate:
                raise InputError(
                    f"It has {sound.rate:,} Hz, and {files[0]} has {common_rate:,}. Add the model's --sample-rate."
                )
        runs = in_hops(sound, length, note) if is_stream else in_windows(sound, length, note, only_first=is_labelled)
        yield taker.stored(runs), length / sound.rate
