"""Where two versions of an emitted file differ."""

import re
import subprocess
from collections import defaultdict

from aotc.device.process import scratch_directory

_BUILD_ID = re.compile(r"(?<=_BUILD_ID )0x[0-9a-f]+")
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/', re.DOTALL)
_NAME_HASH = re.compile(r"(?:_|(?<=formula))[0-9a-f]{6}(?![0-9A-Za-z])")
_DEFINITION = re.compile(
    r"^#define (?P<macro>\w+)(?:.*\\\n)*.*"
    r"|^typedef [^\n]*\{\n(?s:.*?)^\} (?P<type>\w+);"
    r"|^(?=\w)[^\n=]*?\b(?P<constant>\w+)\[\w*\] = \{(?:.*\};$|(?s:.*?)^\};)"
    r"|^(?=\w)[^\n=;]*?\b(?P<function>[a-z]\w*)\([^;{]*\{$(?s:.*?)^\}",
    re.MULTILINE,
)
_REST = "(the rest)"


def is_c(name: str) -> bool:
    return name.endswith((".c", ".h"))


def without_build_id(text: str) -> str:
    return _BUILD_ID.sub("0", text)


def without_comments(text: str) -> str:
    lines = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())


def without_name_hashes(text: str) -> str:
    """Each becomes its rank by first use, so that calling another function of the same stem is still a difference."""
    ranks: dict[str, dict[str, int]] = defaultdict(dict)

    def rank(name: re.Match[str]) -> str:
        seen = ranks[stem := _NAME_HASH.sub("", name[0])]
        number = seen.setdefault(name[0], len(seen))
        return f"{stem}_v{number}"

    return re.sub(rf"\b[A-Za-z]\w*?{_NAME_HASH.pattern}\w*", rank, text)


def bare_code(text: str) -> str:
    return without_name_hashes(without_comments(text))


def changed_definitions(before: str, after: str) -> list[str]:
    """The functions, constants, types and macros that were changed, added (+) or removed (-)."""
    old, new = _definitions(before), _definitions(after)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return [("+" if name not in old else "-" if name not in new else "") + name for name in names] or ["(the order)"]


def _definitions(text: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for match in _DEFINITION.finditer(text):
        found[match[match.lastgroup or 0]].append(match[0])
    found[_REST] = _DEFINITION.sub("", text).split()
    return found


def unified_diff(name: str, before: str, after: str) -> str:
    """By git, since difflib takes minutes over a table of weights."""
    with scratch_directory() as work:
        for side, text in (("a", before), ("b", after)):
            (work / side).mkdir()
            (work / side / name).write_text(text, encoding="utf-8")
        command = ["git", "diff", "--no-index", "--no-prefix", "--no-color", "--no-ext-diff", f"a/{name}", f"b/{name}"]
        return subprocess.run(command, cwd=work, capture_output=True, encoding="utf-8", check=False).stdout
