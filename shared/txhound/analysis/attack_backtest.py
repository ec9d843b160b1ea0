"""A backtest against lists of attack transactions: recall, false alarms and lead time.

An attack is one sender on one day. It is caught if an alert cites one of its transactions. A list
also judges its senders, by whether they are accused, and any contract that it gives as an
`incident`, by whether an alert names it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from txhound.alerts.finding import Finding, types_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.analysis.backtest import BacktestPeriod, ReplayedSpan, extend_span, split_at_period
from txhound.analysis.estimates import Estimate, proportion, rate
from txhound.chain.addresses import from_hex, parse_address, to_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import Chain
from txhound.chain.records import WORD, ChainBatch
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.pipeline import Pipeline
from txhound.sources.files.header import has_columns, named_cells

_COLUMNS = "transaction_hash", "label"
_LABELS = "attack", "benign", "unclear"
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.IGNORECASE)
_HASH = re.compile(r"0x[0-9a-f]{64}", re.IGNORECASE)
_LEVELS = Severity.LOW, Severity.MEDIUM, Severity.HIGH


class ListedTransaction(NamedTuple):
    """A row of a list of attacks. Without a `sender`, the transaction's signer is taken."""

    label: str
    sender: str | None


@dataclass(frozen=True)
class AttackList:
    """The rows of some lists of attacks."""

    transactions: dict[bytes, ListedTransaction] = field(default_factory=dict)
    senders: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The labels of each sender's rows."""
    contracts: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The labels of the rows of each incident that is an address."""


@dataclass(frozen=True)
class LevelFigures:
    """What the findings of one severity or more caught, and how many were false."""

    caught: int
    recall: Estimate | None
    caught_by_detector: dict[str, int]
    false_alarms: int
    false_alarms_per_million: Estimate | None
    false_alarms_by_detector: dict[str, int]
    senders_accused: dict[str, int]
    """Of the `senders` under each label, how many were suspects."""
    contracts_named: dict[str, int]
    """Of the `contracts` under each label, how many a finding named."""
    other_suspects: int
    """The suspects of rules that no row of an attack or unclear transaction names."""
    other_suspects_per_million: float | None


@dataclass(frozen=True)
class AttackBacktest:
    """The figures of a backtest on attacks, as `evaluate --backtest --json` prints them."""

    bundle_version: str
    chain: Chain
    warm_up: ReplayedSpan | None
    period: ReplayedSpan
    attacks: int
    listed_unseen: int
    """Listed attack transactions that are not in the period."""
    ordinary_transactions: int
    """Those in the period that are listed as benign, or not at all."""
    senders: dict[str, int]
    """How many are listed as `attack` and as `benign`, less those that the rules were told of."""
    contracts: dict[str, int]
    levels: dict[str, LevelFigures]
    warned: int
    """Senders that an alert of any severity had accused in a block before their first attack."""
    median_lead_seconds: float | None


def is_attack_list(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and has_columns(path, _COLUMNS)


def lists_beside(paths: Sequence[Path]) -> list[Path]:
    """Return the list of attacks that each folder has beside it, as NAME.csv."""
    named = (path.resolve().with_name(f"{path.resolve().name}.csv") for path in paths)
    return [path for path in named if path.is_file() and is_attack_list(path)]


def read_attacks(paths: Sequence[Path]) -> AttackList:
    """Read lists of transaction_hash and label. The columns sender and incident are optional."""
    listed = AttackList()
    for path in paths:
        for row, cells in named_cells(path, _COLUMNS, ["sender", "incident"]):
            try:
                _add_row(listed, *cells)
            except InputError as error:
                raise InputError(error.cause, path, row) from error
    return listed


def _add_row(listed: AttackList, hashed: str, label: str, sender: str, incident: str) -> None:
    is_contract = _ADDRESS.fullmatch(incident)
    if not (_HASH.fullmatch(hashed) or (is_contract and not hashed)):
        raise InputError(f"{hashed[:80]!r} is not a hash (0x and 64 hex digits)")
    if label.lower() not in _LABELS:
        raise InputError(f"the label {label[:40]!r} is not one of {', '.join(_LABELS)}")
    entry = ListedTransaction(label.lower(), to_hex(parse_address(sender)) if sender else None)
    if hashed and listed.transactions.setdefault(from_hex(hashed), entry).label != entry.label:
        raise InputError(f"{hashed} has two labels")
    if entry.sender:
        listed.senders[entry.sender].add(entry.label)
    if is_contract:
        listed.contracts[incident.lower()].add(entry.label)


def _by_label(labels: Mapping[str, Set[str]], known: Set[str]) -> dict[str, set[str]]:
    """Return the addresses that have an attack, and those whose rows are all benign."""
    judged = {address: own for address, own in labels.items() if address not in known}
    return {
        "attack": {address for address, own in judged.items() if "attack" in own},
        "benign": {address for address, own in judged.items() if own == {"benign"}},
    }


@dataclass
class _Attack:
    sender: str
    first_block: int
    first_time: int
    hashes: set[str] = field(default_factory=set)


@dataclass
class _Alarm:
    """All revisions of one finding in the period."""

    severity: Severity = Severity.INFORMATIONAL
    detectors: set[str] = field(default_factory=set)
    about: set[str] = field(default_factory=set)
    """The transactions that it cited, and its suspects and contracts."""


class _Tally:
    """Collects the listed transactions as they appear, and what the alerts say."""

    def __init__(self, listed: AttackList, known: Set[str]) -> None:
        rows = listed.transactions.items()
        self._listed = {hashed: it for hashed, it in rows if it.label != "benign"}
        self.senders = _by_label(listed.senders, known)
        self.contracts = _by_label(listed.contracts, known)
        self._hashes = pa.array(list(self._listed), WORD)
        self.attacks: dict[tuple[str, int], _Attack] = {}
        self.ordinary = 0
        self._guilty = {*map(to_hex, self._listed), *self.contracts["attack"]}
        self._guilty |= {
            sender for sender, labels in listed.senders.items() if labels != {"benign"}
        }
        self._suspects, self._rule_suspects, self._named = (dict[str, Severity]() for _ in range(3))
        """The highest severity at which each address was a suspect, a rule's, or a contract."""
        self._alarms: defaultdict[str, _Alarm] = defaultdict(_Alarm)
        self._cited: defaultdict[str, dict[str, Severity]] = defaultdict(dict)
        """For each transaction, the highest severity at which each detector cited it."""
        self._accused: dict[str, tuple[int, int]] = {}

    def add_transactions(self, transactions: pa.Table) -> None:
        found = transactions.filter(pc.is_in(transactions["transaction_hash"], self._hashes))
        self.ordinary += len(transactions) - len(found)
        columns = "transaction_hash", "from_address", "block_number", "block_timestamp"
        for hashed, signer, block, time in zip(
            *(found[it].to_pylist() for it in columns), strict=True
        ):
            label, sender = self._listed[hashed]
            self._guilty.add(sender := sender or to_hex(signer or b""))
            if label == "attack":
                key = sender, time // DAY_SECONDS
                self.attacks.setdefault(key, _Attack(sender, block, time)).hashes.add(
                    to_hex(hashed)
                )

    def add_finding(self, finding: Finding, *, is_in_period: bool) -> None:
        if finding.cause.closes:
            if finding.merged_into:
                self._alarms.pop(finding.uid, None)
            return
        for suspect in finding.suspects:
            self._accused.setdefault(suspect, (finding.block_number, finding.block_timestamp))
        if not is_in_period:
            return
        alarm = self._alarms[finding.uid]
        alarm.severity = max(alarm.severity, finding.severity)
        alarm.detectors.add(finding.signals[0].detector)
        parties = finding.parties
        suspects = {address for address, roles in parties.items() if Role.SUSPECT in roles}
        contracts = {address for address, roles in parties.items() if Role.CONTRACT in roles}
        by_rules = suspects & {it for signal in finding.rule_signals for it in signal.suspects}
        alarm.about.update(suspects, contracts & self.contracts["attack"])
        for highest, addresses in (
            (self._suspects, suspects),
            (self._rule_suspects, by_rules),
            (self._named, suspects | contracts),
        ):
            for address in addresses:
                highest[address] = max(highest.get(address, finding.severity), finding.severity)
        for signal in finding.signals:
            for hashed in filter(None, (flow.transaction_hash for flow in signal.transfers)):
                alarm.about.add(hashed)
                cited = self._cited[hashed]
                for name in types_of(signal):
                    cited[name] = max(cited.get(name, finding.severity), finding.severity)

    def figures(self, level: Severity) -> LevelFigures:
        catchers = [
            {name for it in attack.hashes for name, got in self._cited[it].items() if got >= level}
            for attack in self.attacks.values()
        ]
        false = [
            alarm.detectors
            for alarm in self._alarms.values()
            if alarm.severity >= level and alarm.about.isdisjoint(self._guilty)
        ]
        caught = sum(map(bool, catchers))
        suspects, by_rules, named = (
            {address for address, severity in highest.items() if severity >= level}
            for highest in (self._suspects, self._rule_suspects, self._named)
        )
        others = len(by_rules - self._guilty)
        return LevelFigures(
            caught=caught,
            recall=proportion(caught, len(catchers)),
            caught_by_detector=_counts(catchers),
            false_alarms=len(false),
            false_alarms_per_million=rate(len(false), self.ordinary / 1e6)
            if self.ordinary
            else None,
            false_alarms_by_detector=_counts(false),
            senders_accused={label: len(own & suspects) for label, own in self.senders.items()},
            contracts_named={label: len(own & named) for label, own in self.contracts.items()},
            other_suspects=others,
            other_suspects_per_million=1e6 * others / self.ordinary if self.ordinary else None,
        )

    def lead_seconds(self) -> list[int]:
        """Return how long before each sender's first attack it was accused, where it was."""
        firsts = {attack.sender: attack for attack in reversed(self.attacks.values())}
        accused = ((attack, self._accused.get(sender)) for sender, attack in firsts.items())
        return [it.first_time - at[1] for it, at in accused if at and at[0] < it.first_block]


def backtest_attacks(
    pipeline: Pipeline,
    batches: Iterable[ChainBatch],
    listed: AttackList,
    period: BacktestPeriod,
    known: Sequence[Label] = (),
) -> AttackBacktest:
    """Replay the batches. The pipeline is given `known`, and never `listed`."""
    pipeline.relabel(known)
    tally, warm_up, judged = _Tally(listed, {label.address for label in known}), None, None
    for batch, is_in_period in split_at_period(batches, period):
        for finding in pipeline.process(batch).findings:
            tally.add_finding(finding, is_in_period=is_in_period)
        if is_in_period:
            tally.add_transactions(batch.transactions)
            judged = extend_span(judged, batch)
        else:
            warm_up = extend_span(warm_up, batch)
    if judged is None:
        raise InputError("the history has no records in that period")
    leads, seen = tally.lead_seconds(), sum(len(it.hashes) for it in tally.attacks.values())
    return AttackBacktest(
        bundle_version=pipeline.bundle.manifest.version,
        chain=pipeline.chain,
        warm_up=warm_up,
        period=judged,
        attacks=len(tally.attacks),
        listed_unseen=sum(it.label == "attack" for it in listed.transactions.values()) - seen,
        ordinary_transactions=tally.ordinary,
        senders={label: len(own) for label, own in tally.senders.items()},
        contracts={label: len(own) for label, own in tally.contracts.items()},
        levels={level.name.lower(): tally.figures(level) for level in _LEVELS},
        warned=len(leads),
        median_lead_seconds=median(leads) if leads else None,
    )


def _counts(groups: Sequence[set[str]]) -> dict[str, int]:
    return {
        name: sum(name in group for group in groups) for name in sorted(set[str]().union(*groups))
    }
