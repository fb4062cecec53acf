"""A pytest plugin: a test that takes the fixture `aotc_device` runs once for each device of a rig file."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from aotc.errors import AotcError, unknown
from aotc.options import Options
from aotc.rigs import read_rig

_DEFAULT_BOARD = "mps2-an386"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("aotc")
    group.addoption("--aotc-rig", metavar="FILE", help="The rig file that lists the devices to test on.")
    group.addoption("--aotc-device", metavar="NAME", action="append", help="Only this device. May be repeated.")
    parser.addini("aotc_rig", "The rig file, relative to the root directory.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "aotc_device" in metafunc.fixturenames:
        try:
            devices = _devices(metafunc.config)
        except AotcError as error:
            pytest.fail(str(error), pytrace=False)
        metafunc.parametrize("aotc_device", devices.values(), ids=list(devices), indirect=True)


@pytest.fixture
def aotc_device(request: pytest.FixtureRequest) -> Iterator[Options]:
    """The options that reach one device, for `aotc.verify` and its kin. No other test has its port meanwhile."""
    with _reserved(request.param.port):
        yield request.param


def _devices(config: pytest.Config) -> dict[str, Options]:
    project = Options.load()
    if flag := config.getoption("aotc_rig"):
        devices = read_rig(Path(flag), project)
    elif setting := config.getini("aotc_rig"):
        devices = read_rig(config.rootpath / setting, project)
    else:
        devices = {
            "default": project if project.board or project.target else project.updated({"board": _DEFAULT_BOARD})
        }
    chosen = config.getoption("aotc_device") or list(devices)
    for name in set(chosen) - set(devices):
        raise unknown("device", name, devices)
    return {name: devices[name] for name in chosen}


def _reserved(port: str | None) -> AbstractContextManager[object]:
    """A lock across processes, so that it holds between xdist's workers and between CI jobs on one machine."""
    from filelock import FileLock

    from aotc.device.rig import Rig

    if port is None or Rig(port=port).is_emulated:
        return nullcontext()
    identity = os.path.realpath(port) if port.startswith("/") else port
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"aotc-port-{digest}.lock"), mode=0o666)
