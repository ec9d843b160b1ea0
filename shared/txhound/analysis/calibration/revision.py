"""The calibrated bundle: the same models, with new thresholds, references and provenance."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from txhound.analysis.calibration.results import Calibration
from txhound.models.bundle import Bundle, versioned
from txhound.models.drift import ModelKind
from txhound.models.manifest import Manifest, Reference, TokenModel

_PROVENANCE_KEY = "calibration"

_Model = TypeVar("_Model", Manifest, TokenModel)


def trained_threshold(model: Manifest | TokenModel) -> float:
    """What it was before any calibration."""
    earlier = model.provenance.get(_PROVENANCE_KEY)
    trained = earlier.get("trained_threshold") if isinstance(earlier, dict) else None
    return trained if isinstance(trained, float) and 0 < trained <= 1 else model.threshold


def revised(
    bundle: Bundle, calibration: Calibration, references: Mapping[ModelKind, Reference]
) -> Bundle:
    """`validated_chains` stay as they are: a rate of alerts says nothing of their truth."""
    manifest = _revised(bundle.manifest, ModelKind.WALLET, calibration, references)
    if manifest.contracts:
        contracts = _revised(manifest.contracts, ModelKind.CONTRACT, calibration, references)
        manifest = replace(manifest, contracts=contracts)
    return Bundle(versioned(manifest), bundle.files)


def _revised(
    model: _Model,
    kind: ModelKind,
    calibration: Calibration,
    references: Mapping[ModelKind, Reference],
) -> _Model:
    result = calibration.models[kind]
    model = replace(model, reference=references.get(kind, model.reference))
    if not result.eligible:
        return model
    provenance = {
        "from_bundle": calibration.old_version,
        "chain": calibration.chain.value,
        "first_block": calibration.first_block,
        "first_counted_block": calibration.first_counted_block,
        "last_block": calibration.last_block,
        "counted_days": round(calibration.counted_days, 4),
        "alerts_per_day": calibration.alerts_per_day,
        "findings": result.findings,
        "floor": result.floor,
        "trained_threshold": result.trained_threshold,
    }
    is_moved = result.threshold != model.threshold
    return replace(
        model,
        threshold=result.threshold,
        metrics=_at_any_threshold(model.metrics) if is_moved else model.metrics,
        provenance={**model.provenance, _PROVENANCE_KEY: provenance},
    )


def _at_any_threshold(metrics: dict[str, Any]) -> dict[str, Any]:
    """Without the shares that were flagged, which only labels could measure anew."""
    return {
        name: _at_any_threshold(value) if isinstance(value, dict) else value
        for name, value in metrics.items()
        if "flagged" not in name
    }
