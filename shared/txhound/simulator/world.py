"""The state that simulated actors share, and the scheduler that runs them."""

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from txhound.simulator.ledger import BLOCK_SECONDS, Ledger

Script = Iterator[float]
"""An actor's behaviour: it acts on the ledger, then yields the seconds until it acts again."""


class ActorRole(StrEnum):
    """What a simulated address really is."""

    USER = "user"
    MERCHANT = "merchant"
    EXCHANGE = "exchange"
    DEPOSIT_ADDRESS = "deposit-address"
    DEPLOYER = "deployer"
    TOKEN = "token"
    NFT_COLLECTION = "nft-collection"
    ROUTER = "router"
    PHISHING_COLLECTOR = "phishing-collector"
    MULE = "mule"
    POISONER = "poisoner"
    LOOK_ALIKE = "look-alike"
    COUNTERFEIT_TOKEN = "counterfeit-token"
    POOL = "pool"
    HONEST_TOKEN = "honest-token"
    RUG_TOKEN = "rug-token"
    RUG_PULLER = "rug-puller"
    PROTOCOL = "protocol"
    SEARCHER = "searcher"
    EXPLOITER = "exploiter"
    PRIVATE_CONTRACT = "private-contract"
    DRAINER = "drainer"
    TREASURY = "treasury"
    TEAM_CONTRACT = "team-contract"
    KEY_THIEF = "key-thief"
    SANCTIONED = "sanctioned"


# Contracts and accomplices get no label: a wallet model is neither right nor wrong to flag them.
IS_FRAUD = {
    ActorRole.PHISHING_COLLECTOR: True,
    ActorRole.USER: False,
    ActorRole.MERCHANT: False,
    ActorRole.EXCHANGE: False,
    ActorRole.DEPOSIT_ADDRESS: False,
}
IS_FRAUD_TOKEN = {ActorRole.RUG_TOKEN: True, ActorRole.HONEST_TOKEN: False}


@dataclass(frozen=True)
class Scenario:
    """The size of a simulation, and how many of each attack it has."""

    users: int
    duration_seconds: float
    frauds: int
    poisoners: int
    actions_per_user: float
    rugs: int
    honest_tokens: int
    mistakes: int
    """The number of victims of each poisoner who pay a look-alike."""
    exploits: int
    bots: int
    """Honest searchers, which borrow to arbitrage or to liquidate."""


@dataclass(frozen=True)
class Token:
    """An established token, which routers trade at a fixed price."""

    address: bytes
    units_per_wei: float


@dataclass(frozen=True)
class User:
    """An ordinary user, and the exchange that funds them."""

    address: bytes
    exchange: bytes
    typical_wei: float
    """The median size of this user's payments."""


@dataclass(frozen=True)
class TokenPayment:
    """A token transfer between two users, which a poisoner may imitate."""

    token: bytes
    sender: bytes
    recipient: bytes
    units: int


class World:
    """The actors, their ledger and their one source of randomness."""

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
        self._queue: list[tuple[float, int, Script]] = []
        self._tie_breakers = itertools.count()

    def new_address(self, role: ActorRole) -> bytes:
        address = self.rng.randbytes(20)
        self.roles[address] = role
        return address

    def random_time(self, earliest: float, latest: float) -> float:
        """Draw a time between two fractions of the whole simulation."""
        return self.rng.uniform(earliest, latest) * self.scenario.duration_seconds

    def random_wait(self, mean_seconds: float) -> float:
        """Draw a wait of at least a block, shortened so that it fits a short simulation."""
        mean_seconds = min(mean_seconds, self.scenario.duration_seconds / 50)
        return BLOCK_SECONDS + self.rng.expovariate(1 / mean_seconds)

    def amount_wei(self, median_wei: float, spread: float = 1.0) -> int:
        """Draw a log-normal amount, rounded half of the time as a person would type it."""
        wei = int(median_wei * math.exp(self.rng.gauss(0, spread)))
        return round(wei, 2 - len(str(wei))) if self.rng.random() < 0.5 else wei

    def start(self, script: Script, after_seconds: float = 0.0) -> None:
        """Schedule a script to begin after that many seconds."""
        due = self.ledger.now_seconds + after_seconds
        heapq.heappush(self._queue, (due, next(self._tie_breakers), script))

    def run(self) -> None:
        """Run the scripts in order of time, until the scenario ends."""
        while self._queue and self._queue[0][0] < self.scenario.duration_seconds:
            self.ledger.now_seconds, _, script = heapq.heappop(self._queue)
            wait_seconds = next(script, None)
            if wait_seconds is not None:
                self.start(script, wait_seconds)
