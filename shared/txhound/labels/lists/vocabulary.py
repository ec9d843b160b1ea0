"""The words in which lists name kinds and chains, and how they write addresses."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from txhound.chain.networks import NETWORKS, Chain
from txhound.labels.kinds import LabelKind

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
    **{str(network.chain_id): chain for chain, network in NETWORKS.items()},
    **dict.fromkeys(["ethereum", "eth", "mainnet", "ethereum_mainnet", "erc20"], Chain.ETHEREUM),
    **dict.fromkeys(["bsc", "bnb", "bep20", "binance", "bnb_chain", "bnb_smart_chain"], Chain.BSC),
    **dict.fromkeys(["polygon", "matic", "pol", "polygon_pos"], Chain.POLYGON),
}
_NON_EVM = re.compile(r"(?!0x|[0-9a-f]{38,42}$)([a-z]+:)?[a-z0-9]{25,110}", re.IGNORECASE)
_HEX = re.compile(r"0x[0-9a-f]{30,50}", re.IGNORECASE)


@lru_cache(maxsize=1024)
def plain_word(text: str) -> str:
    """`Wallet Address`, `walletAddress` and `wallet-address` are one word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def kind_named(words: Iterable[str]) -> LabelKind | None:
    """A service that is also named for abuse is fraud."""
    named = {_KINDS.get(plain_word(word)) for word in words if word}
    return next(
        (kind for kind in (LabelKind.FRAUD, LabelKind.SERVICE, LabelKind.BENIGN) if kind in named),
        None,
    )


def chain_named(word: str) -> Chain | None:
    return _CHAINS.get(plain_word(word))


def is_non_evm_address(text: str) -> bool:
    return bool(_NON_EVM.fullmatch(text))


def resembles_address(text: str) -> bool:
    return bool(_HEX.fullmatch(text)) or (is_non_evm_address(text) and not text.isalpha())
