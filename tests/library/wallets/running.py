"""Runs the feature stage, and puts what it holds in forms that compare."""

import numpy as np

from tests.chains import address, decoded
from tests.pipelines import records_of
from txhound.chain.columns import addresses_of
from txhound.chain.networks import ETHEREUM
from txhound.prices.book import PriceBook
from txhound.state.storage import Storage
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.stage import WalletStage


class TidiedWalletStage(WalletStage):
    """Tidies its storage after each batch, as the feature stage does."""

    def __init__(self, storage, capacity):
        super().__init__(storage, capacity)
        self.storage = storage

    def process(self, batch):
        PriceBook.in_memory(batch.chain).process(batch)
        milestones = super().process(batch)
        self.storage.tidy()
        return milestones


def a_stage(max_addresses=1000, **options):
    return TidiedWalletStage(Storage(**options), max_addresses)


def after(built, /, chain=ETHEREUM, **options):
    stage = a_stage(**options)
    stage.process(decoded(built.records(), chain))
    return stage


def features_of(stage, name):
    (values,) = feature_matrix(stage.lookup(address(name)), list(WALLET_FEATURES))
    return dict(zip(WALLET_FEATURES, values.tolist(), strict=True))


def contents(records):
    """Every field of each record as bytes, without the padding between fields."""

    def leaves(array):
        if array.dtype.names is None:
            return [np.ascontiguousarray(array).tobytes()]
        return [leaf for name in array.dtype.names for leaf in leaves(array[name])]

    return [b"".join(leaves(records[i : i + 1])) for i in range(len(records))]


def state_of(stage):
    wallets = records_of(stage)
    return stage.last_block, dict(zip(addresses_of(wallets), contents(wallets), strict=True))
