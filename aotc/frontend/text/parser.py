"""Text as a graph."""

import re
from dataclasses import replace

from aotc.errors import unknown
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.limits import check_operation_count
from aotc.frontend.text.attributes import read_record, read_value
from aotc.frontend.text.tensors import format_type, read_contents, read_type
from aotc.frontend.text.tokens import VERSION, Cursor, Token, count_operations
from aotc.ir import Array, Graph, Labels, Node, Op, State, Tensor, TensorType, operators, verify
from aotc.ops.fused import Fused


def looks_like_text(data: bytes) -> bool:
    """Whether a file starts with the text form's version line."""
    start = data[: 1 << 16].lstrip(b"\xef\xbb\xbf\xfe\xff").replace(b"\0", b"")  # of UTF-8 or UTF-16
    return re.match(rb"(?:\s++|#.*+)*+aotc\s+\"?[0-9]", start) is not None


def parse(text: str) -> Graph:
    """A verified graph."""
    check_operation_count(count_operations(text))
    return _Parser(Cursor(text), BudgetedBuilder()).graph()


class _Parser:
    def __init__(self, cursor: Cursor, builder: BudgetedBuilder) -> None:
        self.cursor, self.builder = cursor, builder
        self.tensors: dict[tuple[str, str], Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.labels: dict[str, Labels] = {}
        self.states: dict[Tensor, State] = {}

    def graph(self) -> Graph:
        self._version()
        graph = self._statements(until="")
        with self.cursor.blaming(self.cursor.next):
            verify(graph)
        return graph

    def _attribute(self, cursor: Cursor, hint: object) -> object:
        """A body has names of its own."""
        if hint is not Graph:
            return read_value(cursor, hint)
        with cursor.blaming(cursor.next):
            inner = _Parser(cursor, self.builder.for_body())
        cursor.expect("{")
        return inner._statements(until="}")

    def _statements(self, until: str) -> Graph:
        cursor = self.cursor
        statements = {
            "input": self._input,
            "const": self._constant,
            "state": self._state,
            "next": self._next,
            "output": self._output,
        }
        while not cursor.accept(until):
            if cursor.next.kind == "tensor":
                self._node()
            elif cursor.next.text in statements:
                statements[cursor.advance().text]()
            else:
                raise cursor.expected(f"{', '.join(statements)} or a %name")
        return self.builder.finish(self.outputs, self.states.values(), self.labels)

    def _version(self) -> None:
        cursor = self.cursor
        if not cursor.accept("aotc"):
            raise cursor.expected(f"the version line 'aotc {VERSION}'")
        token = cursor.advance()
        if not (version := re.fullmatch(r'("?)([1-9][0-9]{0,8})\1', token.text)):
            raise cursor.error(f"{token} is no version of the text form. Write: aotc {VERSION}", token)
        if int(version[2]) > VERSION:
            problem = f"This is version {version[2]} of the text form, and this aotc reads versions up to {VERSION}."
            raise cursor.error(f"{problem} Upgrade aotc.", token)

    def _input(self) -> None:
        self.builder.inputs.append(self._define(*self._declaration()))

    def _constant(self) -> None:
        token, type = self._declaration()
        self.cursor.expect("=")
        self._define(token, type, read_contents(self.cursor, type, self.builder))

    def _state(self) -> None:
        current = self._define(*self._declaration())
        self.cursor.expect("=")
        self.states[current] = State(current, current, read_contents(self.cursor, current.type, self.builder))

    def _next(self) -> None:
        token, current = self.cursor.next, self._operand()
        if current not in self.states or self.states[current].next is not current:
            raise self.cursor.error(f"{token} is not a state that still needs its next value.", token)
        self.cursor.expect("=")
        token, following = self.cursor.next, self._operand()
        self._check_type(token, following.type, current.type)
        self.states[current] = replace(self.states[current], next=following)

    def _output(self) -> None:
        token, tensor = self.cursor.next, self._operand()
        name = self.cursor.string() if self.cursor.accept("as") else tensor.name
        if name in self.outputs:
            raise self.cursor.error(f'There is already an output called {name!r}. Add: as "another name".', token)
        self.outputs[name] = tensor
        if self.cursor.accept("labels"):
            self.labels[name] = tuple(self.cursor.series(self.cursor.string))

    def _node(self) -> None:
        cursor = self.cursor
        results = cursor.series(self._name)
        cursor.expect("=")
        start = cursor.next
        op, operands = self._pipeline()
        with cursor.blaming(start):
            types = op.output_types(*(operand.type for operand in operands))
        declared = cursor.series(lambda: read_type(cursor, self.builder)) if cursor.accept(":") else types
        origins = cursor.series(cursor.string) if cursor.accept("from") else []
        if not len(results) == len(declared) == len(types):
            raise cursor.error(f"{op.name} needs {len(types)} name(s) here, and as many types.", results[0])
        for token, actual, expected in zip(results, types, declared, strict=True):
            self._check_type(token, actual, expected)
        self.builder.append(Node(op, tuple(operands), tuple(map(self._define, results, types)), tuple(origins)))

    def _pipeline(self) -> tuple[Op, list[Tensor]]:
        first, operands = self._call()
        stages = [first]
        while self.cursor.accept("|"):
            start = self.cursor.next
            stage, others = self._call()
            if len(others) != (count := len(stage.signature().parameters) - 1):
                raise self.cursor.error(f"After a '|', {stage.name} takes {count} operand(s).", start)
            stages.append(stage)
            operands += others
        return Fused(stages=tuple(stages)) if stages[1:] else first, operands

    def _call(self) -> tuple[Op, list[Tensor]]:
        cursor, operands = self.cursor, []
        name = cursor.take("word", "an operator")
        known = {name: op for name, op in operators().items() if op is not Fused}
        if name.text not in known:
            raise cursor.error(str(unknown("operator", name.text, sorted(known))), name)

        def read_operand() -> bool:
            if is_operand := cursor.next.kind == "tensor":
                operands.append(self._operand())
            return is_operand

        return read_record(cursor, known[name.text], "()", name.text, read_operand, self._attribute), operands

    def _declaration(self) -> tuple[Token, TensorType]:
        token = self._name()
        self.cursor.expect(":")
        return token, read_type(self.cursor, self.builder)

    def _name(self) -> Token:
        return self.cursor.take("tensor", "a %name")

    def _key(self, token: Token) -> tuple[str, str]:
        """A tensor's name, and the suffix that tells it from its namesakes."""
        spelling = token.text[1:]
        name = re.sub(r"~[0-9]+\Z", "", spelling)
        return self.cursor.unquote(name, token) if name.startswith('"') else name, spelling[len(name) :]

    def _define(self, token: Token, type: TensorType, data: Array | None = None) -> Tensor:
        key = self._key(token)
        if key in self.tensors:
            raise self.cursor.error(f"{token} is defined twice.", token)
        return self.tensors.setdefault(key, Tensor(key[0], type, data))

    def _operand(self) -> Tensor:
        token = self._name()
        if self._key(token) not in self.tensors:
            raise self.cursor.error(f"{token} is not defined above.", token)
        return self.tensors[self._key(token)]

    def _check_type(self, token: Token, actual: TensorType, declared: TensorType) -> None:
        """A type that is written without quantization says nothing about it."""
        actual = actual if declared.quant else replace(actual, quant=None)
        if actual != declared:
            raise self.cursor.error(f"{token} is {format_type(actual)}, not {format_type(declared)}.", token)
