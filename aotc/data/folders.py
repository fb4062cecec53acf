"""The files in a folder of data, and the classes that its subfolders stand for."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from aotc.encoding import decode
from aotc.errors import InputError, naming
from aotc.problems import Warn

CLASS_LIST = "labels.txt"
MAX_FILES = 1 << 18
_MAX_LIST_BYTES = 1 << 20
_NAMES_SHOWN = 12
_LITTER = re.compile(r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)


def files_under(folder: Path) -> list[Path]:
    """In the order of their names, at any depth, but for what is hidden. Links are followed, and not in circles."""
    files, pending = list[Path](), [(folder, frozenset[Path]())]
    for visits, (each, above) in enumerate(pending):
        if (real := each.resolve()) in above:
            continue
        for entry in _entries(each):
            if entry.is_dir():
                pending.append((entry, above | {real}))
            else:
                files.append(entry)
        if len(files) + visits > MAX_FILES:
            raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Give a part of it.")
    return sorted(files, key=lambda path: path.parts)


def _entries(folder: Path) -> Iterator[Path]:
    try:
        return (folder / name for name in os.listdir(folder) if not _LITTER.fullmatch(name))  # noqa: PTH208
    except OSError as error:
        raise InputError(f"{folder}: It cannot be read: {error.strerror}.") from None


def subfolder_of(file: Path, folder: Path) -> str | None:
    parts = file.relative_to(folder).parts
    return parts[0] if len(parts) > 1 else None


def class_order(
    folder: Path, subfolders: Sequence[str], count: int | None, known: Path | str | tuple[str, ...] | None, note: Warn
) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each subfolder's class, and the names of all `count`. `known` is their names, or a file that lists them."""
    if not known and (folder / CLASS_LIST).exists():
        known = folder / CLASS_LIST
    if not known:
        numbers = _implied(folder, subfolders, count := count or len(subfolders), note)
        by_number = {number: name for name, number in numbers.items()}
        return numbers, tuple(by_number.get(number, str(number)) for number in range(count))
    names = known if isinstance(known, tuple) else _read_class_list(Path(known))
    if not isinstance(known, tuple) and count not in (None, len(names)):
        raise InputError(f"{known} lists {len(names):,} classes, and the model has {count:,}. List each once.")
    return _listed(folder, subfolders, names), names


def _read_class_list(path: Path) -> tuple[str, ...]:
    """A name on each line, in the model's order. Teachable Machine and others put each one's number first."""
    with naming(path):
        try:
            with path.open("rb") as file:
                contents = file.read(_MAX_LIST_BYTES + 1)
        except OSError as error:
            raise InputError(f"It cannot be read: {error.strerror}.") from None
        if len(contents) > _MAX_LIST_BYTES or "\0" in (text := decode(contents)):
            raise InputError("It is no list of classes. Write each one's name on a line, in the model's order.")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        numbered = [re.fullmatch(rf"{index}[\s:,]+(.+)", line) for index, line in enumerate(lines)]
        return tuple(match[1] for match in numbered if match) if all(numbered) else tuple(lines)


def _listed(folder: Path, subfolders: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    numbers = {_plain(name): index for index, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    if unknown := [name for name in subfolders if not {name, _plain(name)} & numbers.keys()]:
        raise InputError(f"{folder / unknown[0]} is none of the classes: {_first(names)}. Rename it, or move it away.")
    return {name: numbers[name if name in numbers else _plain(name)] for name in subfolders}


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip("_")


def _first(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)


def _implied(folder: Path, subfolders: Sequence[str], count: int, note: Warn) -> dict[str, int]:
    """Numbers as they stand, and names in sorted order, as Keras and torchvision have them."""
    cure = f"the model's classes in {folder / CLASS_LIST}, one on each line."
    with_empty = sorted(entry.name for entry in _entries(folder) if entry.is_dir())
    by_name = next(({n: i for i, n in enumerate(each)} for each in (subfolders, with_empty) if len(each) == count), {})
    if all(re.fullmatch(r"[0-9]{1,9}", name) and int(name) < count for name in subfolders):
        by_number = {name: int(name) for name in subfolders}
        if by_name and not by_number.items() <= by_name.items():
            raise InputError(f"Training may have sorted the subfolders as numbers, or with 10 before 2. List {cure}")
        return by_number
    if not by_name:
        raise InputError(f"There are {len(subfolders):,} subfolder(s), and {count:,} classes. List {cure}")
    note(f"The classes are the subfolders in sorted order: {_first(list(by_name))}. For another order, list {cure}")
    return by_name
