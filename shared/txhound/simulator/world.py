"""The stage that actors share, and the clock that runs them."""

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from txhound.simulator.ledger import Ledger
from txhound.simulator.recorder import BLOCK_SECONDS
from txhound.simulator.roles import ActorRole

Script = Iterator[float]
"""An actor's life: it acts on the ledger, then yields the seconds until it acts again."""

MINUTE_SECONDS = 60
HOUR_SECONDS = 3600


@dataclass(frozen=True)
class Scenario:
    users: int
    duration_seconds: float
    frauds: int
    poisoners: int
    actions_per_user: float
    rugs: int
    honest_tokens: int
    mistakes: int
    """Victims of each poisoner who pay a look-alike."""


@dataclass(frozen=True)
class Token:
    address: bytes
    units_per_wei: float


@dataclass(frozen=True)
class User:
    address: bytes
    exchange: bytes
    typical_wei: float
    """The median size of this user's payments."""


@dataclass(frozen=True)
class TokenPayment:
    token: bytes
    sender: bytes
    recipient: bytes
    units: int


class World:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario = scenario
        self.rng = random.Random(seed)
        self.ledger = Ledger(self.rng)
        self.roles: dict[bytes, ActorRole] = {}
        self.exchanges: list[bytes] = []
        self.deposit_addresses: dict[bytes, bytes] = {}
        self.routers: list[bytes] = []
        self.tokens: list[Token] = []
        self.nft_collections: list[bytes] = []
        self.users: list[User] = []
        self.recent_token_payments: deque[TokenPayment] = deque(maxlen=32)
        self._agenda: list[tuple[float, int, Script]] = []
        self._tie_breakers = itertools.count()

    def new_address(self, role: ActorRole) -> bytes:
        address = self.rng.randbytes(20)
        self.roles[address] = role
        return address

    def moment(self, earliest: float, latest: float) -> float:
        """A random time between two fractions of the whole simulation."""
        return self.rng.uniform(earliest, latest) * self.scenario.duration_seconds

    def pause(self, mean_seconds: float) -> float:
        """A random wait of at least a block, shortened so that it fits a short simulation."""
        mean_seconds = min(mean_seconds, self.scenario.duration_seconds / 50)
        return BLOCK_SECONDS + self.rng.expovariate(1 / mean_seconds)

    def amount_wei(self, median_wei: float, spread: float = 1.0) -> int:
        """A log-normal amount, half of the time rounded as a person would type it."""
        wei = int(median_wei * math.exp(self.rng.gauss(0, spread)))
        return round(wei, 2 - len(str(wei))) if self.rng.random() < 0.5 else wei

    def start(self, script: Script, after_seconds: float = 0.0) -> None:
        due = self.ledger.now_seconds + after_seconds
        heapq.heappush(self._agenda, (due, next(self._tie_breakers), script))

    def run(self) -> None:
        while self._agenda and self._agenda[0][0] < self.scenario.duration_seconds:
            self.ledger.now_seconds, _, script = heapq.heappop(self._agenda)
            wait_seconds = next(script, None)
            if wait_seconds is not None:
                self.start(script, wait_seconds)
