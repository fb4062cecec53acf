"""Boots firmware in Renode, with its UART on a pseudo-terminal."""

import os
import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

from aotc.device.process import background

START_SECONDS = 180


@contextmanager
def renode(environment, platform, uart, elf, work, setup=""):
    """`environment` is the conda environment that holds renode-cli. Yields the terminal's path."""
    environment, terminal, log = Path(environment), work / "uart", work / "renode.log"
    platforms = shutil.copytree(environment / "share/renode-cli/platforms", work / "platforms")
    for description in platforms.glob("cpus/*.repl"):  # register names would be downloaded
        text = re.sub(r".*ApplySVD.*\n?", "", description.read_text())
        description.write_text(re.sub(r"sysbus:\s+init:\s*(?=\n\S|\Z)", "", text))
    script = [
        "mach create",
        f"machine LoadPlatformDescription @{platforms / 'cpus' / platform}",
        "logLevel 3",
        f'emulation CreateUartPtyTerminal "terminal" "{terminal}" true',
        f"connector Connect sysbus.{uart} terminal",
        f"sysbus LoadELF @{elf}",
        setup,
        "start",
    ]
    (work / "boot.resc").write_text("\n".join(script) + "\n")
    variables = os.environ | {
        "HOME": str(work),
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CONDA_PREFIX": str(environment),
        "DOTNET_ROOT": str(environment / "lib/dotnet"),
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    }
    command = [environment / "bin/renode", "--disable-gui", "--console", "--plain", work / "boot.resc"]
    with background(command, log, variables) as process:
        deadline = time.monotonic() + START_SECONDS
        while "Starting emulation" not in (said := log.read_text(errors="replace")):
            assert process.poll() is None and time.monotonic() < deadline and "There was an error" not in said, said
            time.sleep(0.2)
        try:
            yield str(terminal)
        finally:
            process.stdin.write(b"quit\n")
            process.stdin.flush()
            process.wait(60)
