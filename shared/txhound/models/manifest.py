"""The description of a bundle, which is stored beside its files as manifest.json."""

import hashlib
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from txhound.chain.networks import Chain

FORMAT_VERSION = 1
TOKEN_MODEL_FORMAT_VERSION = 2
"""The format of a bundle with a token model, which a version 1 reader would silently leave out."""
CODE_MODEL_FORMAT_VERSION = 3
"""The same for the attack-contract model."""
MANIFEST_FILE = "manifest.json"
ATTRIBUTIONS_FILE = "attributions.npz"

Version = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}\Z")]
_Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*\Z")]
_FileName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_.-]*\Z")]


class FeatureEntry(Struct, frozen=True):
    """A feature that a bundle's models take."""

    name: str
    benign_median: float | None
    """What alerts compare a suspect with. None if no benign wallet had a value."""


class ModelEntry(Struct, frozen=True):
    """An ONNX model that maps some of its scorer's inputs to `logit`, one per wallet or token.

    Its own probability is sigmoid(slope * logit + intercept). It scales its inputs itself.
    """

    name: _Name
    file: _FileName
    slope: float
    intercept: float
    weight: float
    export_error: float
    """The largest difference in logit from the model that it was exported from."""


class Histogram(Struct, frozen=True):
    """How many values of a score or a feature fell into each bin."""

    edges: Annotated[tuple[float, ...], Meta(max_length=100)]
    counts: tuple[Annotated[int, Meta(ge=0, le=2**53)], ...]
    """The values up to and including each edge, then above the last one, then undefined."""

    def __post_init__(self) -> None:
        if len(self.counts) != len(self.edges) + 2 or list(self.edges) != sorted(self.edges):
            raise ValueError("a histogram needs rising edges, and two more counts than edges")


class Reference(Struct, frozen=True):
    """How a model's scores and features were spread on one chain. Drift is measured from it."""

    chain: Chain
    scores: Histogram
    features: dict[str, Histogram]


class TokenModel(Struct, frozen=True, omit_defaults=True):
    """The token models of a bundle, whose logits are combined as the wallet models' are."""

    feature_definitions: int
    features: Annotated[tuple[FeatureEntry, ...], Meta(min_length=1)]
    encoder_file: _FileName
    """Level 1 of DLG-GNN. `models` may take its embeddings."""
    attributions_file: _FileName
    models: Annotated[tuple[ModelEntry, ...], Meta(min_length=1)]
    intercept: float
    threshold: Annotated[float, Meta(gt=0, le=1)]
    validated_chains: tuple[Chain, ...]
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    reference: Reference | None = None

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def files(self) -> set[str]:
        return {self.encoder_file, self.attributions_file, *(model.file for model in self.models)}


class CodeModel(Struct, frozen=True):
    """The attack-contract model: an ONNX model that maps one contract's `CodeInputs` to `logit`."""

    feature_definitions: int
    file: _FileName
    threshold: Annotated[float, Meta(gt=0, le=1)]
    targeted_threshold: Annotated[float, Meta(gt=0, le=1)]
    """The threshold for code that holds a watched address."""
    metrics: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def files(self) -> set[str]:
        return {self.file}


# Pins are digests of the encoded manifest, so an older one must encode as it always did.
class Manifest(Struct, frozen=True, omit_defaults=True):
    """A bundle's version, checksums and wallet models, and in `contracts` its token models.

    A wallet's score is sigmoid(intercept + the sum of each model's weight * logit).
    """

    format_version: int
    version: Version
    feature_definitions: int
    features: Annotated[tuple[FeatureEntry, ...], Meta(min_length=1)]
    models: Annotated[tuple[ModelEntry, ...], Meta(min_length=1)]
    intercept: float
    threshold: Annotated[float, Meta(gt=0, le=1)]
    least_received: Annotated[float, Meta(ge=0)]
    """The threshold was set for wallets that have received at least this many coins."""
    validated_chains: tuple[Chain, ...]
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    sha256: dict[_FileName, str]
    contracts: TokenModel | None = None
    reference: Reference | None = None
    code: CodeModel | None = None
    least_payment: Annotated[float, Meta(ge=0)] = 0
    """A wallet that is usually paid fewer coins at a time raises no alert."""
    medium_threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    """A flagged wallet with a lower score is Low. With None, each is Medium."""
    coin_dollars: Annotated[float, Meta(ge=0)] = 0
    """The rough price of the coin that its amounts are in. With 0, they are in any chain's own."""

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]


Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Pin(Struct, frozen=True):
    """Names a bundle so that one edited under the same version cannot pass for it."""

    version: Version
    digest: Digest | None = None
    """A hash of the manifest, which holds the other files' checksums. Older messages have none."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        content = msgspec.json.encode(manifest, order="sorted")
        return cls(manifest.version, hashlib.sha256(content).hexdigest())

    def fits(self, manifest: Manifest) -> bool:
        """Return whether this is the manifest that was pinned."""
        return self.version == manifest.version and self.digest in (None, self.of(manifest).digest)
