"""Lists the supported chains, and the facts that differ between them."""

from dataclasses import dataclass
from enum import StrEnum

from txhound.errors import InputError

WEI_PER_COIN = 10**18


class Chain(StrEnum):
    """A supported chain, by the name that settings and commands use."""

    ETHEREUM = "ethereum"
    BSC = "bsc"
    POLYGON = "polygon"


@dataclass(frozen=True)
class Network:
    """A chain's id, names, block explorer and dust limit."""

    chain_id: int
    title: str
    coin: str
    explorer: str
    dust_wei: int
    """A transfer of this much or less is dust: cheap enough to spray at strangers."""

    def transaction_url(self, transaction_hash: str) -> str:
        return f"{self.explorer}/tx/{transaction_hash}"

    def address_url(self, address: str) -> str:
        return f"{self.explorer}/address/{address}"

    def block_url(self, block_number: int) -> str:
        return f"{self.explorer}/block/{block_number}"


NETWORKS = {
    Chain.ETHEREUM: Network(1, "Ethereum", "ETH", "https://etherscan.io", dust_wei=10**15),
    Chain.BSC: Network(56, "BSC", "BNB", "https://bscscan.com", dust_wei=10**15),
    Chain.POLYGON: Network(137, "Polygon", "POL", "https://polygonscan.com", dust_wei=10**17),
}


def parse_chain(name: str) -> Chain:
    """Parse a chain's name in any letter case, or raise InputError."""
    try:
        return Chain(name.lower())
    except ValueError as error:
        raise InputError(f"{name!r} is not a chain. These are: {', '.join(Chain)}") from error
