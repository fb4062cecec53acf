"""The errors that users are meant to see. Each message names the cause and the cure."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

EXIT_OUTPUTS_DIFFER = 1


class AotcError(Exception):
    """Base of every error that the command line prints without a traceback."""

    exit_code: ClassVar[int] = 2


class InputError(AotcError):
    """Bad usage, or a file that cannot be used."""


class BudgetError(AotcError):
    """The model needs more memory or time than it was allowed."""

    exit_code = 3


class ToolError(AotcError):
    """A compiler, emulator, port or board failed."""

    exit_code = 4


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones."""
    choices = list(map(str, known))
    closest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Starts the message of any InputError with what it is about, such as a file's path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
