"""The models topic in words, for `txhound models`."""

from collections.abc import Iterator
from datetime import UTC, datetime

from txhound.models.manifest import Manifest, TokenModel
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import (
    ComparisonNotice,
    DecisionNotice,
    FaultNotice,
    PublishedNotice,
    RetrainingNotice,
    ScheduleNotice,
    TrainerNotice,
)

_RETRAININGS_LISTED = 5


def listing(catalog: ModelCatalog) -> Iterator[str]:
    for version in catalog.pins():
        yield f"{version}  {'; '.join(_roles(catalog, version)) or 'not in use'}"
    for status in catalog.all(TrainerNotice):
        yield f"Trainer of {status.chain}, since {_time(status.at_ms)}: {status.doing}"
    for retraining in catalog.all(RetrainingNotice)[-_RETRAININGS_LISTED:]:
        yield from _retraining(retraining)


def description(catalog: ModelCatalog, version: str, manifest: Manifest | str) -> Iterator[str]:
    """`manifest` is the reason, if the store cannot give it."""
    yield f"Bundle {version}: {'; '.join(_roles(catalog, version)) or 'not in use'}"
    for published in catalog.all(PublishedNotice):
        if published.bundle.version == version:
            yield f"Published {_time(published.at_ms)} by {published.author}"
    if isinstance(manifest, str):
        yield f"Cannot be read: {manifest}"
    else:
        yield (
            f"Models {', '.join(model.name for model in manifest.models)}; "
            f"{len(manifest.features)} features; threshold {manifest.threshold:.4f}; "
            f"least received {manifest.least_received:g}; "
            f"validated on {', '.join(manifest.validated_chains) or 'no chain'}"
        )
        yield _contract_model(manifest.contracts)
    for ruling in catalog.all(DecisionNotice):
        if ruling.bundle == version and ruling.refusal:
            yield f"Refused on {ruling.chain}, {_time(ruling.at_ms)}: {ruling.refusal}"
    for fault in catalog.all(FaultNotice):
        if fault.bundle == version:
            yield f"Failed in the {fault.service}, {_time(fault.at_ms)}: {fault.reason}"
    for comparison in catalog.all(ComparisonNotice):
        if comparison.candidate == version:
            yield _comparison(comparison)
    for retraining in catalog.all(RetrainingNotice):
        if retraining.candidate == version:
            yield from _retraining(retraining)


def _contract_model(model: TokenModel | None) -> str:
    if model is None:
        return "No contract model"
    return (
        f"Contract models {', '.join(entry.name for entry in model.models)}; "
        f"{len(model.features)} features; threshold {model.threshold:.4f}; "
        f"validated on {', '.join(model.validated_chains) or 'no chain'}"
    )


def _roles(catalog: ModelCatalog, version: str) -> Iterator[str]:
    chains: dict[str, list[str]] = {}
    for notice in sorted(catalog.all(ScheduleNotice), key=lambda notice: notice.chain):
        latest, candidate = notice.lineup.latest, notice.lineup.candidate
        if notice.active == version:
            chains.setdefault("active", []).append(notice.chain)
        elif latest.bundle.version == version:
            chains.setdefault(f"due at block {latest.from_block}", []).append(notice.chain)
        if candidate and candidate.version == version:
            chains.setdefault("in shadow", []).append(notice.chain)
    for role, places in chains.items():
        yield f"{role} on {', '.join(places)}"
    rulings = [ruling for ruling in catalog.all(DecisionNotice) if ruling.bundle == version]
    if rulings and rulings[-1].refusal:
        yield f"refused: {rulings[-1].refusal}"
    for fault in catalog.all(FaultNotice):
        if fault.bundle == version:
            yield f"failed in the {fault.service} at {_time(fault.at_ms)}"


def _comparison(comparison: ComparisonNotice) -> str:
    tally = comparison.tally
    return (
        f"In shadow on {comparison.chain} beside {comparison.active}: of {tally.wallets:,} scores "
        f"it flagged {tally.candidate:,}, the active bundle {tally.active:,}, both {tally.both:,}. "
        f"Mean difference in score {tally.score_gap / max(tally.wallets, 1):.4f}. "
        f"Batches that it failed on: {tally.failures:,}"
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
    return f"{datetime.fromtimestamp(min(at_ms, 2**47) / 1000, UTC):%Y-%m-%d %H:%M} UTC"
