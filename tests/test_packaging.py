"""The project as users install it: outside the checkout, with only the dependencies that it declares."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.tools import require

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
UNIX_MODULES = {"curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
UNIX_NAMES = {"fork", "getuid", "geteuid", "killpg", "setsid", "SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE", "AF_UNIX"}


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_packages(requirements, folder):
    """Takes these packages and what they need from the running environment, which saves downloading them again."""
    folder.mkdir(exist_ok=True)
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            package = metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (folder / name).exists():
                    (folder / name).symlink_to(package.locate_file(name))
            link_packages(package.requires or [], folder)
    return folder


def artefact(kind, folder):
    if kind == "git":
        require("git")
        if not (ROOT / ".git").exists():
            pytest.skip("not a git checkout")
        return f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder, cwd=ROOT)
    return next(folder.iterdir())


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_copy_compiles_verifies_and_makes_a_project(kind, tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm", "make")
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": environment, "platbase": environment})
    link_packages(PROJECT["project"]["dependencies"], Path(paths["purelib"]))
    backend = link_packages(PROJECT["build-system"]["requires"], tmp_path / "backend")
    install = ["install", "--no-index", "--no-build-isolation", "--no-compile", artefact(kind, tmp_path / "dist")]
    run(sys.executable, "-m", "pip", "--python", environment, *install, cwd=tmp_path, PYTHONPATH=str(backend))
    assert list(Path(paths["purelib"]).glob("aotc-*.dist-info/licenses/LICENSE"))

    aotc = Path(paths["scripts"], "aotc")
    shutil.copy(ROOT / "examples" / "digits" / "digits.tflite", tmp_path)
    shutil.copy(ROOT / "tests" / "frontend" / "onnx" / "exports" / "pt_avg_pool_only.onnx", tmp_path / "pool.onnx")
    run(aotc, "compile", "pool.onnx", "--target", "rv32imc", "-o", "generated", cwd=tmp_path)
    assert (tmp_path / "generated" / "model.h").exists()
    assert "PASSED" in run(aotc, "verify", "digits.tflite", "--target", "cortex-m4", cwd=tmp_path)
    run(aotc, "project", "digits.tflite", "--board", "mps2-an386", "--format", "make", "-o", "firmware", cwd=tmp_path)
    assert (tmp_path / "firmware" / "Makefile").exists()
    if kind == "wheel":  # pip makes a wheel of the others too
        run("make", cwd=tmp_path / "firmware")
        assert list((tmp_path / "firmware").rglob("*.elf"))


def run_at_import(node):
    yield node
    for field, value in ast.iter_fields(node):
        if not (field == "body" and isinstance(node, ast.FunctionDef | ast.Lambda)):
            for child in value if isinstance(value, list) else [value]:
                yield from run_at_import(child) if isinstance(child, ast.AST) else ()


def imported_packages(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (module.partition(".")[0] for module in modules)


@pytest.fixture(scope="module")
def modules():
    return {path: ast.parse(path.read_bytes()) for path in (ROOT / "aotc").rglob("*.py")}


def test_importing_needs_nothing_that_only_unix_has(modules):
    for path, module in modules.items():
        nodes = list(run_at_import(module))
        assert UNIX_MODULES.isdisjoint(imported_packages(nodes)), path
        assert UNIX_NAMES.isdisjoint(node.attr for node in nodes if isinstance(node, ast.Attribute)), path


def test_every_imported_package_is_declared(modules):
    requirements = [*PROJECT["project"]["dependencies"]]
    requirements += [each for extra in PROJECT["project"]["optional-dependencies"].values() for each in extra]
    declared, providers = {Requirement(each).name for each in requirements}, metadata.packages_distributions()
    imported = {name for module in modules.values() for name in imported_packages(ast.walk(module))}
    for name in imported - sys.stdlib_module_names - {"aotc"}:
        assert not declared.isdisjoint(each.lower() for each in providers[name]), name
