"""The error that a user can fix, and the means to quote other people's text safely."""

import re
from os import PathLike
from urllib.parse import quote, quote_plus


class InputError(Exception):
    """Bad input or usage. The message names the file and the row, where there are any.

    Rows are counted from 1 as an editor shows them, so the first row under a CSV header is row 2.
    """

    def __init__(
        self, cause: str, path: str | PathLike[str] | None = None, row: int | None = None
    ) -> None:
        super().__init__(cause, path, row)
        self.cause = cause
        self.path = path
        self.row = row

    def __str__(self) -> str:
        if self.path is None:
            return self.cause
        row = "" if self.row is None else f", row {self.row}"
        return f"{self.path}{row}: {self.cause}"


_LONGEST_QUOTE = 300
# Spreadsheets in much of the world split at semicolons, whatever the file meant.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def printable(text: str) -> str:
    """Return the text with escapes, line breaks and changes of direction spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert_cell(text: str) -> str:
    """Return the text for a CSV, such that no spreadsheet takes it for a formula."""
    return _FORMULA_START.sub(r"\1'", printable(text))


def short_error(error: object) -> str:
    """Return a library's error as one short line, since it may repeat the whole of its input."""
    return printable(" ".join(str(error).split())[:_LONGEST_QUOTE])


def without_secrets(text: str, *secrets: str) -> str:
    """Return an error's text with each secret masked. It is cut last, so no part of one is left."""
    forms = {form for s in secrets for form in (s, quote(s, safe=""), quote_plus(s), repr(s)[1:-1])}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)"
    return printable(re.sub(pattern, "[key]", text, flags=re.IGNORECASE)[:_LONGEST_QUOTE])
