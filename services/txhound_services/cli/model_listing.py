"""Formats the notices of the models topic as the lines that `txhound models` prints."""

from collections.abc import Iterator

from txhound.chain.clock import format_time
from txhound.models.manifest import Manifest, TokenModel
from txhound_services.kafka.notices import (
    ComparisonNotice,
    DecisionNotice,
    FaultNotice,
    ModelCatalog,
    PublishedNotice,
    RetrainingNotice,
    ScheduleNotice,
    TrainerNotice,
)

_RETRAININGS_LISTED = 5


def listing(catalog: ModelCatalog) -> Iterator[str]:
    """Yield a line for each bundle, then the trainer's status and its latest retrainings."""
    for version in catalog.pins():
        yield f"{version}  {_status(catalog, version)}"
    for status in catalog.all(TrainerNotice):
        yield f"Trainer of {status.chain}, since {_time(status.at_ms)}: {status.doing}"
    for retraining in catalog.all(RetrainingNotice)[-_RETRAININGS_LISTED:]:
        yield from _retraining(retraining)


def description(catalog: ModelCatalog, version: str, manifest: Manifest | str) -> Iterator[str]:
    """Yield all that is known of a bundle. `manifest` is the error's text if it cannot be read."""
    yield f"Bundle {version}: {_status(catalog, version)}"
    for published in catalog.all(PublishedNotice):
        if published.bundle.version == version:
            yield f"Published {_time(published.at_ms)} by {published.author}"
    if isinstance(manifest, str):
        yield f"Cannot be read: {manifest}"
    else:
        yield (
            f"Models {', '.join(model.name for model in manifest.models)}; "
            f"{len(manifest.features)} features; threshold {manifest.threshold:.4f}; "
            f"Medium from {manifest.medium_threshold or manifest.threshold:.4f}; "
            f"least received {manifest.least_received:g}; "
            f"validated on {', '.join(manifest.validated_chains) or 'no chain'}"
        )
        yield _token_model(manifest.contracts)
        if manifest.code:
            yield f"Attack-contract model; threshold {manifest.code.threshold:.4f}"
    for decision in catalog.all(DecisionNotice):
        if decision.bundle == version and decision.refusal:
            yield f"Refused on {decision.chain}, {_time(decision.at_ms)}: {decision.refusal}"
    for fault in catalog.all(FaultNotice):
        if fault.bundle == version:
            yield f"Failed in the {fault.service}, {_time(fault.at_ms)}: {fault.reason}"
    for comparison in catalog.all(ComparisonNotice):
        if comparison.candidate == version:
            yield _comparison(comparison)
    for retraining in catalog.all(RetrainingNotice):
        if retraining.candidate == version:
            yield from _retraining(retraining)


def _token_model(model: TokenModel | None) -> str:
    if model is None:
        return "No contract model"
    return (
        f"Contract models {', '.join(entry.name for entry in model.models)}; "
        f"{len(model.features)} features; threshold {model.threshold:.4f}; "
        f"validated on {', '.join(model.validated_chains) or 'no chain'}"
    )


def _status(catalog: ModelCatalog, version: str) -> str:
    chains: dict[str, list[str]] = {}
    for notice in sorted(catalog.all(ScheduleNotice), key=lambda notice: notice.chain):
        latest, candidate = notice.lineup.latest, notice.lineup.candidate
        if notice.active == version:
            chains.setdefault("active", []).append(notice.chain)
        elif latest.bundle.version == version:
            chains.setdefault(f"due at block {latest.from_block}", []).append(notice.chain)
        if candidate and candidate.version == version:
            chains.setdefault("in shadow", []).append(notice.chain)
    parts = [f"{role} on {', '.join(names)}" for role, names in chains.items()]
    decisions = [notice for notice in catalog.all(DecisionNotice) if notice.bundle == version]
    if decisions and decisions[-1].refusal:
        parts.append(f"refused: {decisions[-1].refusal}")
    for fault in catalog.all(FaultNotice):
        if fault.bundle == version:
            parts.append(f"failed in the {fault.service} at {_time(fault.at_ms)}")
    return "; ".join(parts) or "not in use"


def _comparison(comparison: ComparisonNotice) -> str:
    counts = comparison.tally
    return (
        f"In shadow on {comparison.chain} beside {comparison.active}: of {counts.wallets:,} scores "
        f"it flagged {counts.candidate:,}, the active bundle {counts.active:,}, "
        f"both {counts.both:,}. Mean difference in score "
        f"{counts.score_gap / max(counts.wallets, 1):.4f}. "
        f"Batches that it failed on: {counts.failures:,}"
    )


def _retraining(retraining: RetrainingNotice) -> Iterator[str]:
    yield (
        f"Retraining of {_time(retraining.started_at_ms)} ({retraining.trigger}): "
        f"{retraining.outcome}: {retraining.reason}"
    )
    if retraining.figures:
        yield f"  {'':<28}{retraining.current:>14}{retraining.candidate or 'candidate':>14}"
    for name, (current, candidate) in retraining.figures.items():
        yield f"  {name:<28}{current:>14.6g}{candidate:>14.6g}"


def _time(at_ms: int) -> str:
    # Beyond the year 9999 a date cannot be made.
    return format_time(min(at_ms, 2**47) // 1000)
