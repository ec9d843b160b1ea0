"""Sorts a node's failures by what would help: waiting, another method, or another node.

Nodes and providers share few error codes, so the wording decides for most.
"""

import re
from http import HTTPStatus
from typing import Any

import msgspec

from txhound.errors import InputError
from txhound.sources.http import UnavailableError, bounded_pause

_PRUNED = 4444
_NO_SUCH_METHOD = (-32601, -32004)
_RATE_CODES = (HTTPStatus.TOO_MANY_REQUESTS, -32005, -32007, -32016, -32029, -32090)


NEEDS_HISTORY = (
    "Name an archive node, which may be a spare one, or drop --traces if it lacks only those. Or "
    "give the blocks up, with a later --from-block (and for follow, --allow-gap): txhound doctor "
    "shows how far back each node reaches"
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_RATE = _any_of(
    r"rate.?limit|too many (requests|calls|connections)|request (count|rate|limit)",
    r"per (second|minute|day)|throughput|throttl|quota|capacity|credits|slow down|usage limit",
)
_SOME_LIMIT = _any_of(r"limit (is |was )?(exceeded|reached)|exceeded.{0,40}limit")
_TOO_LARGE = _any_of(r"size|too (large|big)|results|range|batch|response|\bgas\b")
_PAUSE = _any_of(r"(?:retry|try again) (?:in|after) ([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|s|m)")
_NO_HISTORY = _any_of(
    r"prun(ed|ing)|missing trie node|archiv(e|al)\b|lowest height|too old|ancient block",
    r"(state|history).{0,90}(not available|unavailable)|no state available",
)
_NOT_OFFERED = _any_of(
    r"method.{0,80}not (found|exist|supported|available|allowed|whitelisted)",
    r"method.{0,80}(unsupported|disabled)",
    r"unsupported method|(free|current|your|paid) (tier|plan)|please upgrade",
)
_BAD_KEY = _any_of(
    r"unauthori[sz]ed|authenticat|(api.?key|project id|token).{0,40}(invalid|disabled|expired)",
    r"(invalid|missing|expired).{0,20}(api.?key|project id|token)|not enabled for this app",
)
_NOT_THERE = _any_of(r"not found|unknown block|does not exist|not available|unavailable")


class RpcCallError(UnavailableError):
    """The node failed this call, but may serve another method that gives the same facts."""


class MissingDataError(RpcCallError):
    """The node lacks some of a block. It is lagging if the block is new, and else has pruned it."""


class RefusalError(InputError):
    """The node refuses for good, by its own words. A balancer's other back ends may not.

    So the pool asks again a few times before it gives up.
    """


class UnsupportedMethodError(RefusalError):
    """The node, or the account's plan, does not offer the method."""


class NoHistoryError(RefusalError):
    """The node says that it no longer has the block, or the state that traces are made from."""


class RpcFailure(msgspec.Struct):
    """The `error` of a JSON-RPC reply."""

    code: int = 0
    message: str = ""
    data: Any = None

    @property
    def is_rate_limit(self) -> bool:
        if _RATE.search(self.message):
            return True
        # The code -32005, and "limit exceeded", also stand for a reply that is too large.
        is_limit = self.code in _RATE_CODES or bool(_SOME_LIMIT.search(self.message))
        is_other = _TOO_LARGE.search(self.message) or _NO_HISTORY.search(self.message)
        return is_limit and not is_other

    @property
    def pause_seconds(self) -> float:
        """The pause that the error asks for, in Infura's field or in words, or else 0."""
        data = self.data.get("rate", self.data) if isinstance(self.data, dict) else None
        if isinstance(data, dict) and isinstance(data.get("backoff_seconds"), int | float):
            return bounded_pause(data["backoff_seconds"])
        asked = _PAUSE.search(self.message)
        unit_seconds = {"ms": 0.001, "s": 1, "m": 60}
        return bounded_pause(float(asked[1]) * unit_seconds[asked[2].lower()]) if asked else 0

    def as_error(self, message: str) -> InputError:
        """Return the error of the class that fits, for a failure that is no rate limit."""
        if self.code == _PRUNED:
            return InputError(f"{message}: it has pruned these blocks. {NEEDS_HISTORY}")
        if self.code in _NO_SUCH_METHOD or _NOT_OFFERED.search(self.message):
            return UnsupportedMethodError(message)
        if _NO_HISTORY.search(self.message):
            return NoHistoryError(f"{message}: it no longer has this history. {NEEDS_HISTORY}")
        if _BAD_KEY.search(self.message):
            return RefusalError(f"{message}: check the key in its URL")
        return (MissingDataError if _NOT_THERE.search(self.message) else RpcCallError)(message)
