"""Puts into words what drove a score up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from txhound.chain.amounts import format_coins
from txhound.chain.columns import Records
from txhound.errors import InputError
from txhound.models.attributions import Forest
from txhound.models.bundle import Bundle
from txhound.models.manifest import ATTRIBUTIONS_FILE, FeatureEntry
from txhound.tokens.definition import TokenFeature
from txhound.tokens.features import TOKEN_FEATURES, encoded, token_values
from txhound.tokens.roles import Roles
from txhound.wallets.definition import Column, Feature, Unit
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.layout import SKETCH_SIZE

MAX_REASONS = 4

_TIME_UNITS = (("year", 31_557_600), ("day", 86_400), ("hour", 3600), ("minute", 60))


class WalletExplainer:
    """Reasons come from the trees: the graph model's share of a score is not broken down."""

    def __init__(self, bundle: Bundle, coin: str) -> None:
        self._manifest = manifest = bundle.manifest
        self._forest = _forest(bundle, ATTRIBUTIONS_FILE)
        self._wording = _Wording(manifest.features, WALLET_FEATURES, "wallet", coin)

    def reasons(self, wallets: Records) -> list[tuple[str, ...]]:
        """For each wallet, sentences about the features that raised its score most."""
        values = feature_matrix(wallets, self._manifest.feature_names)
        return list(map(self._wording.reasons, values, self._forest.attributions(values)))


class TokenExplainer:
    """Gives no reasons if the bundle has no contract model."""

    def __init__(self, bundle: Bundle) -> None:
        model = bundle.manifest.contracts
        self._names = model.feature_names if model else []
        self._forest = _forest(bundle, model.attributions_file) if model else None
        self._wording = _Wording(model.features if model else (), TOKEN_FEATURES, "token")

    def reasons(self, tokens: Records) -> list[tuple[str, ...]]:
        if self._forest is None:
            return [()] * len(tokens)
        values = token_values(Roles(tokens), self._names)
        credits = self._forest.attributions(encoded(values, self._names))
        return list(map(self._wording.reasons, values, credits))


def _forest(bundle: Bundle, file: str) -> Forest:
    try:
        return Forest.from_bytes(bundle.files[file])
    except (BadZipFile, TypeError, ValueError) as error:
        raise InputError(f"damaged bundle: {file}: {error}", bundle.folder) from error


@dataclass(frozen=True)
class _Wording:
    entries: Sequence[FeatureEntry]
    catalog: Mapping[str, Feature | TokenFeature]
    subject: str
    coin: str = ""

    def reasons(self, values: Column, credits: NDArray[np.float64]) -> tuple[str, ...]:
        by_topic: dict[str, str] = {}
        for column in np.argsort(-credits, kind="stable").tolist():
            if credits[column] <= 0 or len(by_topic) == MAX_REASONS:
                break
            entry = self.entries[column]
            feature, value = self.catalog[entry.name], float(values[column])
            if feature.topic in by_topic or math.isnan(value):
                continue
            if feature.unit is not Unit.FLAG:
                by_topic[feature.topic] = self._sentence(entry, value)
            elif value:
                by_topic[feature.topic] = f"{feature.wording}."
        return tuple(by_topic.values())

    def _sentence(self, entry: FeatureEntry, value: float) -> str:
        feature = self.catalog[entry.name]
        shown = in_words(value, feature.unit, self.coin)
        sentence = feature.wording.format(shown)
        if entry.benign_median is not None:
            typical = in_words(entry.benign_median, feature.unit, self.coin)
            if typical != shown:
                sentence += f" (typical benign {self.subject}: {typical})"
        return sentence + "."


def in_words(value: float, unit: Unit, coin: str) -> str:
    match unit:
        case Unit.PEERS if value > SKETCH_SIZE:
            return f"about {value:,.0f}"
        case Unit.COUNT | Unit.PEERS:
            return f"{value:,.0f}"
        case Unit.COINS:
            return format_coins(value, coin)
        case Unit.SLIVER if 0 < value < 0.01:
            return "under 0.01%" if value < 0.0001 else f"{value:.2%}"
        case Unit.SHARE | Unit.SLIVER:
            return f"{value:.0%}"
        case Unit.FLAG:
            return "yes" if value > 0.5 else "no"
        case Unit.FACTOR:
            return f"{value:,.1f}".removesuffix(".0")
        case Unit.SECONDS:
            name, length = next(((n, s) for n, s in _TIME_UNITS if value >= 2 * s), ("second", 1))
            count = round(value / length)
            return f"{count} {name}{'' if count == 1 else 's'}"
