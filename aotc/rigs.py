"""Reads a rig file: the devices of a lab."""

from pathlib import Path

from aotc.errors import InputError, naming
from aotc.options import Options
from aotc.records import read_versioned

_RIG_VERSION = 1


def read_rig(path: Path, project: Options) -> dict[str, Options]:
    """Each device is a table of options, which override the project's."""
    contents = read_versioned(path, _RIG_VERSION)
    tables = contents.pop("devices", None)
    if not tables or not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{path} needs a [devices.NAME] table for each device.")
    if contents:
        raise InputError(f"{path}: {min(contents)!r} belongs to no device. Put it in a [devices.NAME] table.")
    devices = {}
    for name, table in tables.items():
        with naming(f"{path}, device {name!r}"):
            devices[name] = project.updated_from_file(table, path)
    return devices
