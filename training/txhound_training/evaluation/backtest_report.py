"""Puts a backtest's figures into words and tables. It needs no `train` extra."""

from collections.abc import Callable, Iterator, Mapping

from txhound.analysis.attack_backtest import AttackBacktest
from txhound.analysis.backtest import Backtest
from txhound.analysis.backtest_figures import DetectorFigures, Statistic
from txhound.analysis.estimates import Estimate
from txhound.chain.amounts import format_count
from txhound.chain.clock import format_span
from txhound.chain.networks import NETWORKS
from txhound_training.evaluation.report import Caveat, EvaluationReport, Section, Table

_FEW_TRANSACTIONS = 10_000
_ADDRESS_COLUMNS = [
    "Severity",
    "Attackers",
    "Honest senders",
    "Attack contracts",
    "Honest contracts",
    "Other suspects",
]


def backtest_report(result: Backtest) -> EvaluationReport:
    network = NETWORKS[result.chain]
    rows = {name: own for name, own in result.detectors.items() if not own.is_silent}
    silent = ", ".join(name for name in result.detectors if name not in rows)
    rows["all together"] = result.together
    accused = "Addresses that were first accused in the period."
    if silent:
        accused += f" These detectors accused none: {silent}."
    warm_up = f"The warm-up is {result.warm_up}." if result.warm_up else "There is no warm-up."

    def table(columns: dict[str, Callable[[DetectorFigures], str]]) -> Table:
        cells = [[name, *(cell(own) for cell in columns.values())] for name, own in rows.items()]
        return Table(["Detector", *columns], cells)

    precision = table(
        {
            "Fraud": lambda f: f"{f.fraud_suspects:,}",
            "Benign": lambda f: f"{f.benign_suspects:,}",
            "Unlabelled": lambda f: f"{f.unlabelled_suspects:,}",
            "Precision": lambda f: _cell(f.precision),
            "If unlabelled are benign": lambda f: _cell(f.least_precision),
        }
    )
    recall = table(
        {
            "Caught": lambda f: f"{f.caught:,}",
            "Before the period": lambda f: f"{f.caught_before:,}",
            "Recall": lambda f: _cell(f.recall),
            "Median time to first alert": lambda f: _cell(f.median_seconds_to_alert, format_span),
        }
    )
    takings = table(
        {
            "Of a caught fraud's": lambda f: _cell(f.takings_after_alert),
            f"Of all frauds' {network.coin}": lambda f: _cell(f.all_coin_after_alert),
        }
    )
    addresses = "the holdout, a fifth of addresses" if result.is_holdout else "all addresses"
    labelled = (
        f"Labelled addresses that appear in the period: {result.frauds:,} fraud and "
        f"{result.benign:,} benign. Left out, as they do not: {result.labels_unseen:,}."
    )
    if result.labels_known:
        labelled += f" Left out, as they are on a --known list: {result.labels_known:,}."
    return EvaluationReport(
        f"Backtest of bundle {result.bundle_version} on {addresses}",
        f"The period is {network.title} {result.period}. {warm_up} Brackets hold 95% intervals.",
        [
            Section("Labels", [labelled, *map(Caveat, caveats(result))]),
            Section("Suspects", [accused, precision]),
            Section(
                "Frauds caught",
                ["Time counts from a fraud's first appearance in the history.", recall],
            ),
            Section(
                "Takings after the alert",
                ["The share of the period's takings that came in a later block.", takings],
            ),
        ],
    )


def caveats(result: Backtest) -> Iterator[str]:
    """Yield the warnings that apply to a backtest's figures."""
    if not result.is_holdout:
        yield (
            "If the bundle was trained on these addresses, the models' figures flatter it. "
            "--holdout judges only the fifth that no bundle is trained on."
        )
    if not result.benign:
        yield "With no benign label, precision is unknown: only its lower bound is given."
    if not result.frauds:
        yield "With no labelled fraud in the period, only false alarms are measured."


def attack_report(result: AttackBacktest) -> EvaluationReport:
    network = NETWORKS[result.chain]
    warm_up = f"The warm-up is {result.warm_up}." if result.warm_up else "There is no warm-up."
    counts = (
        f"The period has {format_count(result.attacks, 'attack')}, each one sender on one day, and "
        f"{format_count(result.ordinary_transactions, 'ordinary transaction')}. Listed attack "
        f"transactions that it lacks: {result.listed_unseen:,}."
    )
    recall, alarms, addresses = [], [], []
    for level, own in result.levels.items():
        name = f"{level.title()} or more"
        recall.append([name, f"{own.caught:,}", _cell(own.recall), _named(own.caught_by_detector)])
        rate = _cell(own.false_alarms_per_million, "{:,.0f}".format)
        alarms.append([name, f"{own.false_alarms:,}", rate, _named(own.false_alarms_by_detector)])
        shares = [
            f"{found[label]:,} of {listed[label]:,}" if listed[label] else "-"
            for found, listed in (
                (own.senders_accused, result.senders),
                (own.contracts_named, result.contracts),
            )
            for label in ("attack", "benign")
        ]
        per_million = own.other_suspects_per_million
        others = f"{own.other_suspects:,}" + (f" ({per_million:,.0f})" if per_million else "")
        addresses.append([name, *shares, others])
    lead = f"Senders that were accused before their first attack: {result.warned:,}."
    if result.median_lead_seconds is not None:
        lead += f" The median lead is {format_span(result.median_lead_seconds)}."
    return EvaluationReport(
        f"Backtest of bundle {result.bundle_version} on listed attacks",
        f"The period is {network.title} {result.period}. {warm_up} Brackets hold 95% intervals.",
        [
            Section("Attacks", [counts, *map(Caveat, attack_caveats(result))]),
            Section(
                "Attacks caught",
                [
                    "An attack is caught if an alert cites one of its transactions.",
                    Table(["Severity", "Caught", "Recall", "By detector"], recall),
                ],
            ),
            Section(
                "False alarms",
                [
                    "Findings that name no attack or unclear transaction, nor the sender of one.",
                    Table(
                        ["Severity", "Findings", "A million transactions", "By detector"], alarms
                    ),
                ],
            ),
            Section(
                "Addresses",
                [
                    "Listed senders that were accused, listed contracts that were named, and the "
                    "other suspects of rules, with their number a million ordinary transactions.",
                    Table(_ADDRESS_COLUMNS, addresses),
                ],
            ),
            Section("Lead time", [lead]),
        ],
    )


def attack_caveats(result: AttackBacktest) -> Iterator[str]:
    """Yield the warnings that apply to a backtest on attacks."""
    if not (result.attacks or result.senders["attack"] or result.contracts["attack"]):
        yield "With no listed attack in the period, only false alarms are measured."
    if result.ordinary_transactions < _FEW_TRANSACTIONS:
        yield "There is too little ordinary traffic here to show a rate of false alarms."


def _named(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "-"


def _cell(
    figure: Estimate | Statistic | None, words: Callable[[float], str] = "{:.1%}".format
) -> str:
    if figure is None:
        return "-"
    if figure.low is None or figure.high is None:
        return f"{words(figure.value)} [too few]"
    return f"{words(figure.value)} [{words(figure.low)}, {words(figure.high)}]"
