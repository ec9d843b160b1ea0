"""Defines a list's entries as read, and the words in which lists name kinds and chains."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from txhound.chain.networks import BSC, ETHEREUM, NETWORKS, POLYGON, Chain, chain_with_id
from txhound.labels.label import LabelKind
from txhound.sources.limits import MIB

# Each bound is well above the largest list that publishers ship.
MAX_TEXT_BYTES = 64 * MIB
MAX_XML_BYTES = 256 * MIB
MAX_LINES = 1_000_000
MAX_COLUMNS = 100
MAX_CELLS = 5_000_000
"""Of a CSV, and values of a JSON document."""
MAX_YAML_VALUES = 1_000_000
"""With each alias counted as all that it stands for."""
MAX_XML_RECORD_ELEMENTS = 100_000
MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class ListEntry:
    row: int | None
    address: str
    kind: LabelKind | None = None
    network: str = ""
    """The chain that the row names, in the list's own word."""
    name: str = ""
    category: str = ""
    listed_on: str = ""


@dataclass(frozen=True)
class AddressList:
    title: str
    source: str
    entries: list[ListEntry]
    chain: Chain | None = None
    """For rows that name none. None stands for every chain."""
    is_published: bool = True
    """A publisher's typing errors are skipped with a note, as the user cannot mend them."""


# GraphSense's concepts of abuse and of service, Etherscan's tags, and the usual class names.
_WORDS = {
    LabelKind.FRAUD: """
        abuse scam financial_crime investment_fraud ponzi_scheme pyramid_scheme money_laundering
        extortion sextortion phishing service_hack account_hack payment_card_fraud ransomware
        sanction extremism terrorism perpetrator phish_hack exploit heist hack fraud fraudulent
        scammer malicious illicit sanctioned
    """,
    LabelKind.SERVICE: """
        service exchange wallet_service escrow_wallet ico_wallet market mixing_service
        mining_service gambling shop faucet payment_processor atm defi defi_lending defi_dex
        defi_derivative defi_derivatives defi_bridge cex dex bridge mixer router
    """,
    LabelKind.BENIGN: """
        benign normal legit legitimate licit clean safe good victim not_fraud non_fraud
        not_phishing non_phishing false_positive
    """,
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_CHAINS = {
    **dict.fromkeys(["ethereum", "eth", "mainnet", "ethereum_mainnet", "erc20"], ETHEREUM),
    **dict.fromkeys(["bsc", "bnb", "bep20", "binance", "bnb_chain", "bnb_smart_chain"], BSC),
    **dict.fromkeys(["polygon", "matic", "pol", "polygon_pos"], POLYGON),
    **dict.fromkeys(["arb", "arb1", "arbitrum_one"], Chain("arbitrum")),
    **dict.fromkeys(["op", "op_mainnet"], Chain("optimism")),
}
_NON_EVM = re.compile(r"(?!0x|[0-9a-f]{38,42}$)([a-z]+:)?[a-z0-9]{25,110}", re.IGNORECASE)
_HEX = re.compile(r"0x[0-9a-f]{30,50}", re.IGNORECASE)


@lru_cache(maxsize=1024)
def normalise_word(text: str) -> str:
    """Return the form in which `Wallet Address`, `walletAddress` and `wallet-address` agree."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def kind_named(words: Iterable[str]) -> LabelKind | None:
    """Return the gravest kind that the words name, so an abusive service counts as fraud."""
    named = {_KINDS.get(normalise_word(word)) for word in words if word}
    return next(
        (kind for kind in (LabelKind.FRAUD, LabelKind.SERVICE, LabelKind.BENIGN) if kind in named),
        None,
    )


def chain_named(word: str) -> Chain | None:
    """Return the chain that a list means by its name, id or ticker."""
    word = normalise_word(word)
    if (chain := Chain(word.replace("_", "-"))) in NETWORKS:
        return chain
    return chain_with_id(int(word[:20])) if word.isdecimal() else _CHAINS.get(word)


def is_non_evm_address(text: str) -> bool:
    return bool(_NON_EVM.fullmatch(text))


def resembles_address(text: str) -> bool:
    return bool(_HEX.fullmatch(text)) or (is_non_evm_address(text) and not text.isalpha())
