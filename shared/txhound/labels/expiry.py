"""When a verdict ends, as an analyst types it."""

import re
from datetime import UTC, datetime

from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.errors import InputError, printable

_SECONDS = {"minute": 60, "hour": HOUR_SECONDS, "day": DAY_SECONDS, "week": 7 * DAY_SECONDS}
_SPAN = re.compile(r"([0-9]{1,5}) *([a-z]+?)s?")


def expiry_ms(text: str, now_ms: int) -> int:
    """A date or time, in UTC unless it says otherwise, or a span from now."""
    if span := _SPAN.fullmatch(text.strip().lower()):
        # A bare "m" could be months.
        units = [seconds for unit, seconds in _SECONDS.items() if unit.startswith(span[2])]
        if units and span[2] != "m":
            return now_ms + int(span[1]) * units[0] * 1000
    try:
        moment = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").strip())
    except ValueError as error:
        raise InputError(
            f"--until: {printable(text[:40])!r} is neither a date, such as 2027-01-31 or "
            "2027-01-31T18:00, nor a span, such as 30min, 12h, 7d or 2w"
        ) from error
    return min(max(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), 1), 2**37) * 1000
