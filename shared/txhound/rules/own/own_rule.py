"""What declared rules and plug-ins share: their name, their chains, and how they make signals."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from pydantic import Field, field_validator

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, RuleSignal
from txhound.chain.addresses import ADDRESS_IN_TEXT, from_hex, is_reserved, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import Chain, parse_chain
from txhound.errors import InputError, printable
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.setting_tables import Words

MAX_TEXT = 1000
MAX_SIGNALS_PER_BLOCK = 20
_MAX_HEADLINE = 200


class OwnOptions(RuleOptions):
    """The options that every rule of one's own has."""

    name: str = Field(exclude=True)
    chains: Words = frozenset()

    @field_validator("chains")
    @classmethod
    def _known(cls, chains: frozenset[str]) -> frozenset[str]:
        try:
            return frozenset(map(parse_chain, chains))
        except InputError as error:
            raise ValueError(error.cause) from None

    def runs_on(self, chain: Chain) -> bool:
        return not self.chains or chain in self.chains


class Place(NamedTuple):
    """A transaction in a block, or with no hash the block itself."""

    block: int
    time: int
    hash: bytes | None


_Options = TypeVar("_Options", bound=OwnOptions)


class OwnRule(Rule[_Options]):
    """A rule that a user wrote. Its severity is its author's, whoever is involved."""

    def __init__(self, context: RuleContext, options: _Options) -> None:
        self.name = options.name
        super().__init__(context, options)

    def own_signal(
        self,
        at: Place,
        *,
        severity: Severity,
        message: str,
        action: str,
        parties: Sequence[tuple[bytes, Role]],
        involved: Iterable[bytes],
        evidence: Evidence,
        key: str | None,
        value_usd: float | None,
    ) -> RuleSignal:
        """Build a signal. Those of one `key` and day are one finding, or else of one transaction.

        Of the `involved` addresses, the watched ones are named even if `parties` lacks them.
        """
        labels, message = self.label_index, printable(message)[:MAX_TEXT]
        # A cleared suspect would take the whole signal with it.
        named = {
            address: Role.SERVICE
            if role is Role.SUSPECT and labels.is_cleared(address, at.time)
            else role
            for address, role in parties
            if not is_reserved(address)
        }
        for address in involved:
            if address in labels.watched:
                named.setdefault(address, Role.SERVICE)
        subject = to_hex(at.hash) if at.hash else at.block
        signal = self.signal(
            at,
            kind="match",
            phase=None,
            severity=severity,
            headline=f"{self.name}: {message.rstrip('.')}"[:_MAX_HEADLINE],
            reason=message if message.endswith(".") else f"{message}.",
            parties=named.items(),
            evidence=[evidence],
            correlation_keys=[
                f"{self.name}:{subject}"
                if key is None
                else f"{self.name}:{key}:{at.time // DAY_SECONDS}"
            ],
            value_usd=value_usd,
        )
        return replace(signal, has_final_severity=True, action=printable(action)[:MAX_TEXT])

    @staticmethod
    def limited(signals: Iterable[RuleSignal], count: int) -> Iterator[RuleSignal]:
        """Yield the first of one block's `count` signals. The last says how many are left out."""
        for number, signal in enumerate(islice(signals, MAX_SIGNALS_PER_BLOCK), start=1):
            if number == MAX_SIGNALS_PER_BLOCK and count > number:
                more = f" The rule matched {count - number:,} more times in this block."
                signal = replace(signal, reason=signal.reason + more)
            yield signal


def addresses_in(text: str) -> list[bytes]:
    """Return every address that a text holds in lower-case hex."""
    return [from_hex(address) for address in ADDRESS_IN_TEXT.findall(text)]
