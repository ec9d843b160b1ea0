"""Replays a period of history through the pipeline, and compares its alerts with labels."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import asdict

from txhound.alerts.ocsf import replay_alert
from txhound.analysis.backtest_figures import DetectorFigures, FirstAlert, LabelledActivity
from txhound.chain.addresses import parse_address
from txhound.chain.clock import DAY_SECONDS, block_times, format_time
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.labels.label import Claim, Label, LabelKind
from txhound.labels.lists.reading import ImportOptions, ReadList, read_claims
from txhound.models.drift import models_of
from txhound.pipeline import Pipeline

_NEVER = 2**62


@dataclass(frozen=True)
class BacktestPeriod:
    """The part of a history that is judged, ends included. Earlier blocks only warm up state."""

    first_block: int = 0
    last_block: int = _NEVER
    first_time: int = 0
    last_time: int = _NEVER

    @classmethod
    def parsed(
        cls, from_block: int | None, to_block: int | None, since: str | None, until: str | None
    ) -> Self:
        """Build a period from the command's options of the same names."""
        period = cls(
            first_block=min(from_block or 0, _NEVER),
            last_block=_NEVER if to_block is None else min(to_block, _NEVER),
            first_time=0 if since is None else _parse_seconds("--since", since)[0],
            last_time=_NEVER if until is None else _parse_seconds("--until", until)[1],
        )
        if period.first_time > period.last_time:
            raise InputError(f"--since {since} is after --until {until}")
        return period


@dataclass(frozen=True)
class ReplayedSpan:
    """The first and last block that had records, in the warm-up or in the period."""

    first_block: int
    first_time: int
    last_block: int
    last_time: int

    def __str__(self) -> str:
        return (
            f"blocks {self.first_block} to {self.last_block}, "
            f"{format_time(self.first_time)} to {format_time(self.last_time)}"
        )


@dataclass(frozen=True)
class Backtest:
    """The figures of a backtest, as `evaluate --backtest --json` prints them."""

    bundle_version: str
    chain: Chain
    is_holdout: bool
    warm_up: ReplayedSpan | None
    period: ReplayedSpan
    frauds: int
    benign: int
    """`frauds` and `benign` count the labelled addresses that appear in the period."""
    labels_unseen: int
    labels_known: int
    """Labelled addresses that are left out because the pipeline was given a list of them."""
    together: DetectorFigures
    detectors: dict[str, DetectorFigures]


def backtest(
    pipeline: Pipeline,
    batches: Iterable[ChainBatch],
    labels: Mapping[bytes, bool],
    period: BacktestPeriod,
    *,
    rules: Sequence[str] = (),
    known: Sequence[Label] = (),
    holdout: Callable[[bytes], bool] | None = None,
    seed: int = 0,
) -> Backtest:
    """Replay the batches, and measure each detector against `labels`, where True means fraud.

    The pipeline is given `known`, and never `labels`. Addresses in `known` or outside `holdout` are
    replayed but not judged. The detectors named in `rules` get figures even if they are silent.
    """
    listed = {parse_address(label.address) for label in known if label.holds_on(pipeline.chain)}
    if listed >= labels.keys():
        raise InputError("every labelled address is on a --known list, so none is left to judge")

    def in_holdout(address: bytes) -> bool:
        return holdout is None or holdout(address)

    def is_judged(address: bytes) -> bool:
        return address not in listed and in_holdout(address)

    labels_known = sum(map(in_holdout, listed & labels.keys()))
    labels = {address: is_fraud for address, is_fraud in labels.items() if is_judged(address)}
    pipeline.relabel(known)
    activity = LabelledActivity(pipeline.chain, labels)
    models = [kind.detector for kind in models_of(pipeline.bundle.manifest)]
    by_detector: dict[str, dict[bytes, FirstAlert]] = {name: {} for name in (*models, *rules)}
    together: dict[bytes, FirstAlert] = {}
    warm_up = judged = None
    for batch, is_in_period in split_at_period(batches, period):
        for alert in map(replay_alert, pipeline.process(batch).findings):
            at = FirstAlert(alert["unmapped"]["block_number"], alert["time"] // 1000, is_in_period)
            for detector, suspect in accusations(alert):
                first_alerts = by_detector.setdefault(detector, {})
                if suspect not in first_alerts and is_judged(suspect):
                    first_alerts[suspect] = at
                    together[suspect] = min(at, together.get(suspect, at))
        activity.add(batch, is_in_period=is_in_period)
        if is_in_period:
            judged = extend_span(judged, batch)
        else:
            warm_up = extend_span(warm_up, batch)
    if judged is None:
        where = f"before it are {warm_up}" if warm_up else "none come before it"
        raise InputError(f"the history has no records in that period: {where}")
    if not activity.in_period:
        raise InputError(
            f"none of the {len(labels):,} labelled addresses{' of the holdout' if holdout else ''} "
            f"appears in the period, {judged}"
        )
    frauds = sum(labels[address] for address in activity.in_period)
    return Backtest(
        bundle_version=pipeline.bundle.manifest.version,
        chain=pipeline.chain,
        is_holdout=holdout is not None,
        warm_up=warm_up,
        period=judged,
        frauds=frauds,
        benign=len(activity.in_period) - frauds,
        labels_unseen=len(labels) - len(activity.in_period),
        labels_known=labels_known,
        together=activity.measure(together, seed),
        detectors={name: activity.measure(by_detector[name], seed) for name in sorted(by_detector)},
    )


def accusations(alert: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Yield each detector of an OCSF alert with each of its suspects. A closure has none."""
    if not alert["is_alert"]:
        return
    for resource in alert["resources"]:
        if "suspect" in resource["labels"]:
            for detector in resource["data"]["detectors"]:
                yield detector, parse_address(resource["uid"])


def own_lists(paths: Sequence[Path]) -> list[Path]:
    """Return the labels.csv of each folder that has one."""
    if found := [path / "labels.csv" for path in paths if (path / "labels.csv").is_file()]:
        return found
    raise InputError(
        "a backtest needs labels: pass --labels FILE, or a folder with a labels.csv in it or "
        "a list of attacks beside it"
    )


def read_lists(
    paths: Sequence[Path], kind: LabelKind | None, *, skip_bad_rows: bool
) -> list[ReadList]:
    """Read label lists. `kind` applies only to those that state none, so the two can be mixed."""
    lists = []
    for number, path in enumerate(paths, 1):
        options = ImportOptions(source=f"list-{number}", skip_bad_rows=skip_bad_rows)
        try:
            lists.append(read_claims(path, options))
        except InputError:
            if kind is None:
                raise
            lists.append(read_claims(path, replace(options, kind=kind)))
    return lists


def known_labels(lists: Sequence[ReadList], note: Callable[[str], None]) -> list[Label]:
    """Turn lists into labels for the pipeline, as if imported before the first block."""
    for read in lists:
        kinds = Counter(claim.kind for claim in read.claims.values())
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        note(f"{read.path}: the rules know it as {read.source}, with {counts}")
    claims = _claims(lists, note)
    return [Label(**asdict(claim), recorded_at_ms=0, changed_at_ms=0) for claim in claims]


def labels_on(
    chain: Chain, lists: Sequence[ReadList], note: Callable[[str], None]
) -> dict[bytes, bool]:
    """Return whether each listed address is a fraud. A service is benign unless listed as fraud."""
    kinds_by_address: dict[str, set[LabelKind]] = {}
    for claim in _claims(lists, note):
        if claim.holds_on(chain) and claim.kind is not LabelKind.WATCH:
            kinds_by_address.setdefault(claim.address, set()).add(claim.kind)
    labels = {
        parse_address(address): LabelKind.FRAUD in kinds
        for address, kinds in kinds_by_address.items()
        if not {LabelKind.FRAUD, LabelKind.BENIGN} <= kinds
    }
    if disputed := len(kinds_by_address) - len(labels):
        note(f"addresses listed as both fraud and benign count as unlabelled: {disputed:,}")
    if not labels:
        raise InputError(f"the lists have no usable label on {chain}")
    return labels


def _claims(lists: Sequence[ReadList], note: Callable[[str], None]) -> Iterator[Claim]:
    for read in lists:
        for remark in read.notes:
            note(f"{read.path}: {remark}")
        yield from read.claims.values()


def split_at_period(
    batches: Iterable[ChainBatch], period: BacktestPeriod
) -> Iterator[tuple[ChainBatch, bool]]:
    """Yield batches up to the period's end, each wholly in the period (True) or the warm-up."""
    has_begun = False
    for batch in batches:
        blocks, times = block_times(batch)
        is_after_start = (blocks >= period.first_block) & (times >= period.first_time)
        is_after_end = (blocks > period.last_block) | (times > period.last_time)
        # Accumulated, so that a block with an odd time cannot put the parts out of order.
        begun = np.logical_or.accumulate(is_after_start) | has_begun
        ended = np.logical_or.accumulate(is_after_end)
        has_begun |= bool(begun.any())
        for is_in_period in (False, True):
            if len(part := blocks[(begun == is_in_period) & ~ended]):
                yield batch.between(int(part[0]), int(part[-1])), is_in_period
        if ended.any():
            return


def extend_span(span: ReplayedSpan | None, batch: ChainBatch) -> ReplayedSpan:
    """Return the span with a later batch added to it."""
    blocks, times = block_times(batch)
    return ReplayedSpan(
        first_block=span.first_block if span else int(blocks[0]),
        first_time=span.first_time if span else int(times[0]),
        last_block=int(blocks[-1]),
        last_time=int(times[-1]),
    )


def _parse_seconds(option: str, text: str) -> tuple[int, int]:
    """Return the first and last second of a date, or the same second twice for a time."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(
            f"{option}: {text[:40]!r} is not a date like 2025-03-01, or a time like "
            "2025-03-01T14:30"
        ) from error
    first = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    try:
        date.fromisoformat(text)
    except ValueError:
        return first, first
    return first, first + DAY_SECONDS - 1
