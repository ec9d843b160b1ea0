"""Checks a user's SQL expression, and has Polars compile it.

Polars' SQL can also read files, compare a row with the rest of its batch, and take a stray word
for an alias. So every token must first be a column, a plain value, or a listed word or function.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NoReturn

import polars as pl

from txhound.chain.addresses import parse_typed_address
from txhound.errors import InputError, printable, short_error

MAX_LENGTH, MAX_DEPTH, MAX_OPERATORS = 100_000, 20, 200
FUNCTIONS = (
    *("abs", "ceil", "floor", "round", "pow", "greatest", "least", "coalesce"),
    *("lower", "length", "starts_with", "ends_with"),
)
_VALUES = {"true", "false", "null"}
_INFIX = {"and", "or", "in", "is", "like", "ilike", "between", "when", "then", "else"}
_TOKEN = re.compile(
    r"""(?P<space>\s+)
    |(?P<hex>0[xX][0-9a-fA-F]+\b|'0[xX][0-9a-fA-F]*')
    |(?P<number>(?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?(?![\w.]))
    |(?P<text>'[^'\\]*')
    |(?P<word>[A-Za-z_]\w*|"\w+")
    |(?P<symbol><=|>=|<>|!=|==|[-+*/%<>=(),])
    |(?P<other>.)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ADDRESS_LENGTH = 42
_MAX_INTEGER_DIGITS = 18


def compile_expression(text: str, table: pl.DataFrame, *, is_condition: bool) -> pl.Expr:
    """Return a condition or a number over a table's columns, or raise ValueError with the place."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_LENGTH:,} characters")
    columns = {name.lower(): name for name in table.columns if not name.startswith("_row")}
    sql = " ".join(_Checker(text, columns).tokens())
    try:
        expression = pl.sql_expr(sql)
        one_row = pl.DataFrame([[None] * table.width], table.schema, orient="row")
        found = one_row.select(expression).dtypes[0]
    except pl.exceptions.PolarsError as error:
        raise ValueError(
            f"cannot be evaluated: {short_error(str(error).splitlines()[0])}"
        ) from None
    if not (found == pl.Boolean if is_condition else found.is_numeric()):
        raise ValueError("should be true or false" if is_condition else "should be a number")
    return expression


class _Checker:
    """Goes through the tokens of one expression, in which values and operators must alternate."""

    def __init__(self, text: str, columns: dict[str, str]) -> None:
        self._text, self._columns = text, columns
        self._wants_value, self._operators = True, 0
        self._open: list[int] = []
        """Where each bracket that is not yet closed is."""

    def tokens(self) -> Iterator[str]:
        """Yield each token as Polars should read it."""
        for match in _TOKEN.finditer(self._text):
            if match.lastgroup == "other":
                quote = "a text with no closing quote, or with a backslash in it"
                self._refuse(match.start(), quote if match[0] == "'" else "an unknown symbol")
            if match.lastgroup != "space":
                yield self._value(match) if self._wants_value else self._operator(match)
            if len(self._open) > MAX_DEPTH or self._operators > MAX_OPERATORS:
                limits = f"{MAX_DEPTH} brackets deep or {MAX_OPERATORS} operators"
                self._refuse(match.start(), f"more than the limit of {limits}")
        if self._wants_value:
            self._refuse(len(self._text), "a value is missing")
        if self._open:
            self._refuse(self._open[-1], "this bracket is never closed")

    def _value(self, match: re.Match[str]) -> str:
        token, word = match[0], match[0].lower()
        is_call = self._text[match.end() : match.end() + 99].lstrip().startswith("(")
        if word in ("not", "case", "when", "-", "+") or (word in FUNCTIONS and is_call):
            self._operators += 1
            return token
        if token == "(":
            self._open.append(match.start())
            return token
        self._wants_value = False
        if match.lastgroup == "hex":
            return self._hex(token.strip("'"), match.start())
        if match.lastgroup == "number":
            digits = token.replace("_", "")
            return digits if len(digits) <= _MAX_INTEGER_DIGITS else repr(float(digits))
        if match.lastgroup == "text" or word in _VALUES:
            return token
        if match.lastgroup == "symbol" or word in _INFIX:
            self._refuse(match.start(), "a value is missing")
        if is_call:
            self._refuse(
                match.start(), f"an unknown function. These are known: {', '.join(FUNCTIONS)}"
            )
        if (name := word.strip('"')) not in self._columns:
            hint = (
                f"These are known: {', '.join(self._columns.values())}. Put text in 'single quotes'"
            )
            if near := get_close_matches(name, self._columns, n=1, cutoff=0.75):
                hint = f"Did you mean {self._columns[near[0]]}?"
            self._refuse(match.start(), f"an unknown column. {hint}")
        return f'"{self._columns[name]}"'

    def _operator(self, match: re.Match[str]) -> str:
        token, word = match[0], match[0].lower()
        if token in (")", ",") and not self._open:
            self._refuse(match.start(), "no bracket is open here")
        if token == ")":
            self._open.pop()
        elif word in _INFIX or (match.lastgroup == "symbol" and token != "("):
            self._wants_value = True
            self._operators += token != ","
        elif word not in ("not", "end"):
            self._refuse(match.start(), "an operator is missing, such as AND")
        return token

    def _hex(self, digits: str, place: int) -> str:
        """Columns hold hex in lower case, so a value in any other would never match."""
        try:
            if abs(len(digits) - _ADDRESS_LENGTH) <= 2:
                parse_typed_address(digits)
        except InputError as error:
            self._refuse(place, error.cause)
        return f"'{digits.lower()}'"

    def _refuse(self, place: int, cause: str) -> NoReturn:
        rest = printable(self._text[place : place + 20])
        raise ValueError(f"at character {place + 1} ({repr(rest) if rest else 'the end'}): {cause}")
