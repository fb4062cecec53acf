"""Writes the script by which a build system compiles models itself."""

import logging
from pathlib import Path

from aotc.compiler.generated import write_generated
from aotc.device.templates import render, verbatim
from aotc.formats import HookFormat, find_format


def hook(format: str, output: Path | str = ".") -> Path:
    """Returns the script, whose first lines say how to use it."""
    if find_format(HookFormat, format) is HookFormat.CMAKE:
        name, text = "aotc.cmake", verbatim("hooks/aotc.cmake")
    else:
        name, text = "aotc_hook.py", render("hooks/aotc_hook.py")
    for note in write_generated(Path(output), {name: text}, owner=f"{format}-hook").notes:
        logging.getLogger("aotc").warning(note)
    return Path(output, name)
