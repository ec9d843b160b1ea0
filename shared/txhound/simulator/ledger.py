"""Balances, nonces and fees: the rules that keep a simulated history possible."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass

from txhound.simulator.recorder import RecordBuilder

ZERO_ADDRESS = bytes(20)
DAY_SECONDS = 86_400

_BASE_FEE_WEI = 12 * 10**9
_DAILY_SWING = 0.4
_MAX_TIP_WEI = 3 * 10**9
_MAX_GAS_PRICE_WEI = 20 * 10**9


@dataclass(frozen=True)
class SimulatedCall:
    selector: bytes
    gas: int
    gas_used: int

    @property
    def max_fee_wei(self) -> int:
        return self.gas * _MAX_GAS_PRICE_WEI


PAYMENT = SimulatedCall(b"", 21_000, 21_000)
CREATION = SimulatedCall(bytes.fromhex("60806040"), 1_400_000, 1_150_000)


class Ledger:
    def __init__(self, rng: random.Random) -> None:
        self.now_seconds = 0.0
        """Since the first block."""
        self.recorder = RecordBuilder(rng)
        self.balances_wei: defaultdict[bytes, int] = defaultdict(int)
        self.holdings: defaultdict[tuple[bytes, bytes], int] = defaultdict(int)
        """Token units, by token and owner."""
        self._nonces: defaultdict[bytes, int] = defaultdict(int)
        self._rng = rng

    def spendable_wei(self, sender: bytes, call: SimulatedCall = PAYMENT) -> int:
        """The most that `sender` can be sure to send with `call`; negative without the fee."""
        return self.balances_wei[sender] - call.max_fee_wei

    def send(
        self,
        sender: bytes,
        recipient: bytes,
        value_wei: int = 0,
        call: SimulatedCall = PAYMENT,
        *,
        reverts: bool = False,
    ) -> bool:
        """Whether the transaction took effect. One that cannot be paid for is never mined."""
        if value_wei > self.spendable_wei(sender, call):
            return False
        self._mine(sender, recipient, value_wei, call, not reverts, None)
        if not reverts:
            self.balances_wei[sender] -= value_wei
            self.balances_wei[recipient] += value_wei
        return not reverts

    def create(self, deployer: bytes, contract: bytes) -> None:
        assert self.spendable_wei(deployer, CREATION) >= 0, "fund a deployer first"
        self._mine(deployer, None, 0, CREATION, True, contract)

    def pay_out(self, contract: bytes, recipient: bytes, value_wei: int) -> None:
        """An internal transfer, within the latest transaction."""
        assert self.balances_wei[contract] >= value_wei
        self.balances_wei[contract] -= value_wei
        self.balances_wei[recipient] += value_wei
        self.recorder.internal_transfer(contract, recipient, value_wei)

    def move_tokens(self, token: bytes, sender: bytes, recipient: bytes, units: int) -> None:
        """A real token transfer, within the latest transaction. The zero address mints."""
        assert sender == ZERO_ADDRESS or self.holdings[token, sender] >= units
        self.holdings[token, sender] -= units
        self.holdings[token, recipient] += units
        self.recorder.token_transfer(token, sender, recipient, units)

    def _mine(
        self,
        sender: bytes,
        recipient: bytes | None,
        value_wei: int,
        call: SimulatedCall,
        succeeded: bool,
        contract: bytes | None,
    ) -> None:
        demand = 1 + _DAILY_SWING * math.sin(self.now_seconds * math.tau / DAY_SECONDS)
        gas_price = int(_BASE_FEE_WEI * demand + _MAX_TIP_WEI * self._rng.random())
        self.balances_wei[sender] -= gas_price * call.gas_used
        nonce = self._nonces[sender]
        self._nonces[sender] = nonce + 1
        self.recorder.transaction(
            self.now_seconds,
            (
                sender,
                recipient,
                value_wei.to_bytes(32),
                nonce,
                call.gas,
                gas_price,
                call.gas_used,
                call.selector,
                succeeded,
                contract,
            ),
        )
