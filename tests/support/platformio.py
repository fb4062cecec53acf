"""Lets PlatformIO build with no network, no telemetry and no state outside the test's directory."""

import json

from platformio.dependencies import get_core_dependencies


def offline_platformio(directory, monkeypatch):
    """Stands the scons package in for the copy that PlatformIO would download."""
    version = get_core_dependencies()["tool-scons"].lstrip("~^")
    package = {"name": "tool-scons", "version": version}
    spec = {"owner": "platformio", "id": None, "name": "tool-scons", "requirements": None, "uri": None}
    scons = directory / "packages" / "tool-scons"
    scons.mkdir(parents=True)
    (scons / "package.json").write_text(json.dumps(package))
    (scons / ".piopm").write_text(json.dumps({"type": "tool", **package, "spec": spec}))
    (scons / "scons.py").write_text("from SCons.Script.Main import main\n\nmain()\n")
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(directory))
    monkeypatch.setenv("PLATFORMIO_SETTING_ENABLE_TELEMETRY", "no")
    monkeypatch.setenv("PLATFORMIO_DISABLE_UPGRADE_CHECK", "true")
