"""Tries a bundle as the scorer and the alerter will use it, before a stream depends on it."""

from functools import cache

import numpy as np

from txhound.bytecode.disassembly import instructions_of
from txhound.chain.columns import Records, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.chain.networks import ETHEREUM, NETWORKS
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.code_scorer import CodeScorer
from txhound.models.reasons import TokenExplainer, WalletExplainer
from txhound.models.scorers import TokenScorer, WalletScorer, as_bundle_error
from txhound.simulator.chain import simulate
from txhound.state.storage import Storage
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.stage import TokenStage
from txhound.wallets.layout import WALLET
from txhound.wallets.stage import WalletStage


def smoke_test(bundle: Bundle) -> None:
    """Raise InputError unless the bundle scores and explains simulated data, with no NaN."""
    wallets, tokens = _simulated()
    scorer, token_scorer = WalletScorer(bundle), TokenScorer(bundle)
    with as_bundle_error(bundle, "it fails on wallets"):
        scores = scorer.score(wallets)
        WalletExplainer(bundle, NETWORKS[ETHEREUM].coin).reasons(wallets)
    with as_bundle_error(bundle, "it fails on tokens"):
        token_scores = token_scorer.score(tokens).scores
        TokenExplainer(bundle).reasons(tokens.graphs)
    with as_bundle_error(bundle, "it fails on code"):
        code_scorer = CodeScorer(bundle)
        if code_scorer.model and np.isnan(code_scorer.score(instructions_of(bytes(range(256))))):
            raise InputError("damaged bundle: the attack-contract model gives NaN", bundle.folder)
    for scored in (scores, token_scores):
        for name, values in {**scored.by_model, "the combination": scored.combined}.items():
            if np.isnan(values).any():
                raise InputError(f"damaged bundle: {name} gives NaN", bundle.folder)


@cache
def _simulated() -> tuple[Records, TokenCaptures]:
    records = simulate(users=30, days=10, frauds=2).records
    batch = DecodedBatch(records, ETHEREUM)
    stage = WalletStage(Storage(), capacity=records.rows)
    wallets = concatenate_records([stage.process(batch), *stage.all_records()], WALLET)
    return wallets, TokenStage(Storage(), capacity=records.rows).process(batch)
