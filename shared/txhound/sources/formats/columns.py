"""Compares the names of columns, and picks out those that it is unsafe to ignore."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ASSET = "which asset moved"
_BEARINGS = {
    "whether a transaction failed": re.compile(
        r"status|succe.*|fail.*|err|errors?|revert.*|outcome|result|state|removed|cancel.*|ok"
    ),
    "the unit of amounts": re.compile(
        r"units?|decimals?|denom.*|g?wei|eth|ether|raw|precise|lossless|scaled?"
    ),
    _ASSET: re.compile(r"assets?|tokens?|symbol|currency|coin|ticker|standard|category|erc|nft"),
    "the chain": re.compile(r"(block)?chain(id)?|network"),
}
_KIND_OF_TOKEN = {"id", "type", "standard", "category", "erc", "nft"}
# A fee in ether, or the sender's name, says nothing of the transfer.
_OF_SOMETHING_ELSE = re.compile(r"fees?|price|gas|usd|current|parent|label|tag|nametag|root|logo")


def normalise_name(name: str) -> str:
    """Return the form in which "Block Number", "blockNumber" and "block_number" are equal."""
    return re.sub(r"[\s_.\-\"'\ufeff]", "", name).lower()


def words_of(name: str) -> list[str]:
    """Split a column's name at its separators and capitals, and return the words in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def bearing_of(name: str, *, has_token_address: bool) -> str | None:
    """Return what a column may tell about its row, if by its name it could change the meaning."""
    words = words_of(name)
    if any(map(_OF_SOMETHING_ELSE.fullmatch, words)):
        return None
    what = next((what for what, word in _BEARINGS.items() if any(map(word.fullmatch, words))), None)
    # A token's address settles which token it is, but not whether it is an NFT.
    is_settled = what == _ASSET and has_token_address and _KIND_OF_TOKEN.isdisjoint(words)
    return None if is_settled else what


class Columns:
    """The column names of a table, however they are spelled."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {normalise_name(name) for name in names}

    def count(self, *names: str) -> int:
        return len(self._names.intersection(map(normalise_name, names)))

    def any(self, *names: str) -> bool:
        return self.count(*names) > 0

    def all(self, *names: str) -> bool:
        return self.count(*names) == len(names)

    def only(self, *names: str) -> bool:
        return self.count(*names) == len(self._names)

    def any_starting(self, *prefixes: str) -> bool:
        starts = tuple(map(normalise_name, prefixes))
        return any(name.startswith(starts) for name in self._names)
