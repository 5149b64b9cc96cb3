"""Tokens and constant expressions."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable

from warplens.ptx.syntax import Float, Integer, PtxError

MAX_NESTING = 200

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?:\s+|{_COMMENT})*+(
        [A-Za-z_$%][\w$]*(?:\.\w+(?:::\w+)*)*
      | \.[A-Za-z_]\w*(?:::\w+)*
      | 0[fF][0-9a-fA-F]{{8}} | 0[dD][0-9a-fA-F]{{16}} | 0[xX][0-9a-fA-F]+U? | 0[bB][01]+U?
      | (?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ | \d+U?
      | {_STRING} | << | >> | <= | >= | == | != | && | \|\| | \S | \Z
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_BRACE = re.compile(rf"[{{}}]|{_COMMENT}|{_STRING}", re.DOTALL)

Number = int | float


def _divide(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, tuple[int, Callable[..., Number]]] = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "|": (3, operator.or_),
    "^": (4, operator.xor),
    "&": (5, operator.and_),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "<<": (8, lambda a, b: a << (b & 63)),
    ">>": (8, lambda a, b: a >> (b & 63)),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "*": (10, operator.mul),
    "/": (10, _divide),
    "%": (10, lambda a, b: (a % 2**64) % (b % 2**64)),
}
_UNARY: dict[str, Callable[..., Number]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda a: int(not a),
}


def is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] in ("_", "$") or (token[:1] == "%" and token != "%")


class Tokens:
    """A cursor over PTX text. `token` is the current one, and "" at the end."""

    def __init__(self, text: str, start: int = 0, line: int = 1) -> None:
        self.text = text
        self.token = ""
        self.start = self._end = self._counted = start
        self._line = line
        self._depth = 0
        self.take()

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.start)
        self._counted = self.start
        return self._line

    def take(self) -> str:
        taken = self.token
        match = _TOKEN.match(self.text, self._end)
        assert match is not None  # The pattern accepts any character, and the end.
        self.token = match[1]
        self.start, self._end = match.span(1)
        return taken

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def unexpected(self, wanted: str) -> PtxError:
        found = f"'{self.token[:40]}'" if self.token else "the end of the text"
        return PtxError(f"expected {wanted}, found {found}", self.line)

    def name(self) -> str:
        if not is_name(self.token):
            raise self.unexpected("a name")
        return self.take()

    def string(self) -> str:
        if len(self.token) < 2 or self.token[0] != '"':
            raise self.unexpected("a string")
        return self.take()[1:-1]

    def count(self) -> int:
        """One non-negative integer literal."""
        value = self._literal() if self.token[:1].isdigit() else None
        if not isinstance(value, int):
            raise self.unexpected("an integer")
        return value

    def enter(self) -> None:
        """Note one more level of nesting, which `leave` ends."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise PtxError(f"nested more than {MAX_NESTING} deep", self.line)

    def leave(self) -> None:
        self._depth -= 1

    def skip_braces(self) -> str:
        """Step over `{ ... }` without parsing it, and return its text."""
        if self.token != "{":
            raise self.unexpected("'{'")
        start, depth = self.start, 0
        for match in _BRACE.finditer(self.text, start):
            depth += (match[0] == "{") - (match[0] == "}")
            if depth == 0:
                self._end = match.end()
                self.take()
                return self.text[start : match.end()]
        raise PtxError("this '{' is never closed", self.line)

    def constant(self) -> Integer | Float:
        """A constant expression. Hexadecimal floats keep their exact bits."""
        before = self.token, self.start, self._end
        negative = self.accept("-")
        if self.token[:2] in ("0f", "0F", "0d", "0D"):
            bits = 32 if self.token[1] in "fF" else 64
            pattern = int(self.take()[2:], 16) ^ (negative << (bits - 1))
            if self.token not in _BINARY:
                return Float(pattern, bits)
        self.token, self.start, self._end = before
        value = self._checked(0)
        if isinstance(value, float):
            return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)
        return Integer(value)

    def integer(self) -> int:
        value = self._checked(0)
        if isinstance(value, float):
            raise PtxError("expected an integer, found a floating-point number", self.line)
        return value

    def _checked(self, level: int) -> Number:
        try:
            value = self._expression(level)
        except (ArithmeticError, TypeError) as error:
            raise PtxError(f"invalid constant expression: {error}", self.line) from None
        return value if isinstance(value, float) else (value + 2**63) % 2**64 - 2**63

    def _expression(self, level: int) -> Number:
        self.enter()
        value = self._unary()
        while self.token in _BINARY and _BINARY[self.token][0] > level:
            precedence, apply = _BINARY[self.take()]
            value = apply(value, self._expression(precedence))
        if level == 0 and self.accept("?"):
            chosen = self._expression(0)
            self.expect(":")
            other = self._expression(0)
            value = chosen if value else other
        self.leave()
        return value

    def _unary(self) -> Number:
        if self.token in _UNARY:
            return _UNARY[self.take()](self._expression(10))
        if self.accept("WARP_SZ"):
            return 32
        if not self.accept("("):
            return self._literal()
        cast = self.take() if self.token in (".s64", ".u64") else ""
        if cast:
            self.expect(")")
            bias = 2**63 if cast == ".s64" else 0
            return (int(self._expression(10)) + bias) % 2**64 - bias
        value = self._expression(0)
        self.expect(")")
        return value

    def _literal(self) -> Number:
        text = self.token.lower().rstrip("u")
        value: Number
        try:
            if text[:2] in ("0f", "0d"):
                value = struct.unpack(f">{text[1]}", bytes.fromhex(text[2:]))[0]
            elif text[:2] in ("0x", "0b"):
                value = int(text, 0)
            elif text.isdigit():
                value = int(text, 8 if text[0] == "0" else 10)
            elif is_name(text):
                raise ValueError(text)
            else:
                value = float(text)
        except ValueError:
            raise self.unexpected("a number") from None
        self.take()
        return value
