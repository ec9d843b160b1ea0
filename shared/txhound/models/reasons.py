"""Finds the features that raised a score most, and words them as reasons for an alert.

Reasons come from the trees: the other models' share of a score is not broken down.
"""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from txhound.chain.amounts import format_coins, format_dollars
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.columns import Records
from txhound.chain.networks import NETWORKS
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import ATTRIBUTIONS_FILE, FeatureEntry
from txhound.tokens.features import TOKEN_FEATURES, Roles, encode_values, token_values
from txhound.wallets.features import WALLET_FEATURES, Column, Feature, Unit
from txhound.wallets.layout import SKETCH_SIZE
from txhound.wallets.tensors import ModelInputs

MAX_REASONS = 4

_TIME_UNITS = (("year", 31_557_600), ("day", DAY_SECONDS), ("hour", HOUR_SECONDS), ("minute", 60))
# Bounds the [rows, trees] arrays of one pass.
_ROWS_PER_PASS = 256


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one table. A leaf is its own left and right child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    """Values below it go left."""
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    expected: NDArray[np.float32]
    """A leaf's logit, or the mean logit of the training rows that reached a split."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **asdict(self))
        return content.getvalue()

    def attributions(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """Credit each feature with the change in expected logit at its splits (Saabas's method).

        The result is shaped like `features`. A row sums to its logit less that expected of any row.
        """
        credit = np.zeros(features.shape)
        for start in range(0, len(features), _ROWS_PER_PASS):
            rows = slice(start, start + _ROWS_PER_PASS)
            self._walk(features[rows].ravel(), credit[rows].reshape(-1), features.shape[1])
        return credit

    def _walk(self, values: NDArray[np.float32], credit: NDArray[np.float64], width: int) -> None:
        row_starts = np.arange(0, len(values), width).repeat(len(self.roots))
        nodes = np.tile(self.roots, len(values) // width)
        while len(nodes):
            cells = row_starts + self.feature[nodes]
            value = values[cells]
            go_left = (value < self.threshold[nodes]) | (np.isnan(value) & self.missing_left[nodes])
            children = np.where(go_left, self.left[nodes], self.right[nodes])
            credit += np.bincount(
                cells, self.expected[children] - self.expected[nodes], len(credit)
            )
            descending = children > nodes
            nodes, row_starts = children[descending], row_starts[descending]


class WalletExplainer:
    """Gives the features behind wallets' scores, with amounts in the bundle's own coin."""

    def __init__(self, bundle: Bundle, coin: str) -> None:
        self._manifest = manifest = bundle.manifest
        self._forest = _load_forest(bundle, ATTRIBUTIONS_FILE)
        if manifest.coin_dollars and manifest.validated_chains:
            coin = NETWORKS[manifest.validated_chains[0]].coin
        self._writer = _ReasonWriter(manifest.features, WALLET_FEATURES, "wallet", coin)

    def reasons(self, wallets: Records) -> list[tuple[str, ...]]:
        """Return, for each wallet, sentences about the features that raised its score most."""
        manifest = self._manifest
        values = ModelInputs.of(wallets, manifest.feature_names, manifest.coin_dollars).features
        return list(map(self._writer.reasons, values, self._forest.attributions(values)))


class TokenExplainer:
    """Gives the reasons for tokens' scores, or none if the bundle has no token model."""

    def __init__(self, bundle: Bundle) -> None:
        model = bundle.manifest.contracts
        self._names = model.feature_names if model else []
        self._forest = _load_forest(bundle, model.attributions_file) if model else None
        self._writer = _ReasonWriter(model.features if model else (), TOKEN_FEATURES, "token")

    def reasons(self, tokens: Records) -> list[tuple[str, ...]]:
        if self._forest is None:
            return [()] * len(tokens)
        values = token_values(Roles(tokens), self._names)
        credits = self._forest.attributions(encode_values(values, self._names))
        return list(map(self._writer.reasons, values, credits))


def _load_forest(bundle: Bundle, file: str) -> Forest:
    try:
        return Forest.from_bytes(bundle.files[file])
    except (BadZipFile, TypeError, ValueError) as error:
        raise InputError(f"damaged bundle: {file}: {error}", bundle.folder) from error


@dataclass(frozen=True)
class _ReasonWriter:
    """Words the features with the most credit, at most one for each topic."""

    entries: Sequence[FeatureEntry]
    catalog: Mapping[str, Feature[Any]]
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
            if feature.unit is not Unit.BOOLEAN:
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
    """Format a feature's value in its unit, such as "99%" or "3 days"."""
    match unit:
        case Unit.PEERS if value > SKETCH_SIZE:
            return f"about {value:,.0f}"
        case Unit.COUNT | Unit.PEERS:
            return f"{value:,.0f}"
        case Unit.COINS:
            return format_coins(value, coin)
        case Unit.DOLLARS:
            return format_dollars(value)
        case Unit.SMALL_SHARE if 0 < value < 0.01:
            return "under 0.01%" if value < 0.0001 else f"{value:.2%}"
        case Unit.SHARE | Unit.SMALL_SHARE:
            return f"{value:.0%}"
        case Unit.BOOLEAN:
            return "yes" if value > 0.5 else "no"
        case Unit.FACTOR:
            return f"{value:,.1f}".removesuffix(".0")
        case Unit.SECONDS:
            fitting = ((name, length) for name, length in _TIME_UNITS if value >= 2 * length)
            name, length = next(fitting, ("second", 1))
            count = round(value / length)
            return f"{count} {name}{'' if count == 1 else 's'}"
