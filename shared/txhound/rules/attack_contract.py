"""The rule `attack-contract`, which hands each new contract's code to the bundle's model.

Its signals are candidates. The scorer completes those whose code scores high, and drops the rest.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from txhound.alerts.severity import Severity
from txhound.alerts.signal import CODE_DETECTOR, AttackPhase, CitedFlow, Evidence, Role, RuleSignal
from txhound.chain.addresses import ZERO_ADDRESS, to_hex
from txhound.chain.assets import NATIVE, asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.decoded import ContractChange, DecodedBatch
from txhound.rules.rule import Rule, RuleContext, RuleOptions

# Calldata bounds a transaction's own creation, but one call can create megabytes from memory.
_MAX_INNER_PER_TRANSACTION, _MAX_INNER_BYTES_PER_BLOCK = 16, 4 * 2**20
_TEMPLATE_BYTES, _TEMPLATE_SECONDS = 512, 90 * DAY_SECONDS
_MATCHED_BYTES = 16
"""A compiler leaves out an address's leading zeros, so only so much of its end is looked for."""
_MAX_TARGETS = 4


class AttackContract(Rule[RuleOptions]):
    """Makes a candidate signal of each creation, which names the watched addresses in its code."""

    name = CODE_DETECTOR

    def __init__(self, context: RuleContext, options: RuleOptions) -> None:
        super().__init__(context, options)
        self._templates = self.add_map("templates", bytes, int, keep_seconds=_TEMPLATE_SECONDS)
        """When each factory last made a contract of each kind."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        inner_bytes = Counter[int]()
        for changes in batch.contract_changes.values():
            creations = [change for change in changes if change.creator and change.code]
            for change in creations[: 1 + _MAX_INNER_PER_TRANSACTION]:
                if change.creator != change.actor:
                    inner_bytes[change.block] += len(change.code or b"")
                    if inner_bytes[change.block] > _MAX_INNER_BYTES_PER_BLOCK:
                        continue
                yield self._candidate(change)

    def _candidate(self, change: ContractChange) -> RuleSignal:
        code, actor, watched = change.code or b"", change.actor, self.label_index.watched
        is_suspect = not self._is_routine(change) and watched.isdisjoint((actor, change.contract))
        targets = sorted(address for address in watched if address[-_MATCHED_BYTES:] in code)
        del targets[_MAX_TARGETS:]
        contract = f"the contract {to_hex(change.contract)}" if change.contract else "a contract"
        holds = f" Its code holds the watched address {', '.join(map(to_hex, targets))}."
        deployer = to_hex(actor or change.creator or ZERO_ADDRESS)
        deployment = CitedFlow(
            transaction_hash=to_hex(change.hash) if change.hash else None,
            block_number=change.block,
            block_timestamp=change.time,
            from_address=to_hex(change.creator or ZERO_ADDRESS),
            to_address=to_hex(change.contract or ZERO_ADDRESS),
            value_wei=0,
        )
        signal = self.signal(
            change,
            kind="targeted" if targets else "deployment",
            phase=AttackPhase.PREPARATION,
            severity=Severity.INFORMATIONAL,
            headline=f"Attack contract deployed by {deployer}",
            reason=f"{deployer} deployed {contract}.{holds if targets else ''}",
            parties=[
                (actor if is_suspect else None, Role.SUSPECT),
                (change.contract, Role.CONTRACT),
                *((target, Role.VICTIM) for target in targets),
            ],
            evidence=[Evidence("deployment", asset_name(self.chain, NATIVE), deployment)],
        )
        links = (to_hex(change.contract),) if change.contract else ()
        return replace(signal, code=code, links=links)

    def _is_routine(self, change: ContractChange) -> bool:
        """Return whether a factory has made the like before, so that its user did not write it."""
        if change.creator in (None, change.actor):
            return False
        code = change.code or b""
        template = b"%b %d %b" % (change.creator, len(code), code[:_TEMPLATE_BYTES])
        last_time = self._templates.get(key := hashlib.sha256(template).digest()[:16])
        self._templates.put(key, change.time, change.block)
        return last_time is not None and change.time <= last_time + _TEMPLATE_SECONDS
