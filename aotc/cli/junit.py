"""JUnit XML reports, for CI."""

import re
from pathlib import Path
from xml.etree import ElementTree

from aotc.errors import AotcError


class Junit:
    """A report that is also written when the command ends in an error, since that is when CI needs it most."""

    def __init__(self, path: Path | None, suite: str) -> None:
        self._path, self._suite = path, ElementTree.Element("testsuite", name=_xml_text(suite))

    def add(self, name: str, output: str = "", *, failure: object = None, error: object = None) -> None:
        case = ElementTree.SubElement(self._suite, "testcase", classname=self._suite.attrib["name"], name=name)
        for tag, reason in {"failure": failure, "error": error}.items():
            if reason:
                text = _xml_text(str(reason))
                ElementTree.SubElement(case, tag, message=text).text = text
        ElementTree.SubElement(case, "system-out").text = _xml_text(output)

    def __enter__(self) -> "Junit":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        from aotc.saving import save_bytes

        if isinstance(error, AotcError):
            self.add("run", error=error)
        if self._path and len(self._suite):
            for total, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
                self._suite.set(total, str(len(self._suite.findall(path))))
            save_bytes(self._path, ElementTree.tostring(self._suite, "utf-8", xml_declaration=True))


def _xml_text(text: str) -> str:
    """XML cannot hold these characters even when they are escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
