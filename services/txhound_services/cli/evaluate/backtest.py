"""`txhound evaluate --backtest`, which needs no `train` extra."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from txhound.chain.networks import Chain
from txhound.labels.label import LabelKind
from txhound_services.cli.options import check_range
from txhound_services.cli.outputs import (
    note,
    output_files,
    progress_bars,
    refuse_overlap,
    saying_notes,
)

if TYPE_CHECKING:
    from txhound.chain.records import ChainBatch
    from txhound.settings import Settings
    from txhound.sources.source import Source


def _option(name: str, meaning: str, **details: Any) -> Any:
    return typer.Option(name, help=meaning, rich_help_panel="Backtests", **details)


Switch = Annotated[
    bool, _option("--backtest", "Instead, replay files or folders and judge every detector.")
]
Lists = Annotated[
    list[Path] | None,
    _option("--labels", "A list; may be repeated. Default: labels.csv.", metavar="FILE"),
]
ListKind = Annotated[
    LabelKind | None,
    _option("--as", "For lists that do not say what they are.", case_sensitive=False),
]
KnownLists = Annotated[
    list[Path] | None,
    _option("--known", "A list that the rules may use; may be repeated.", metavar="FILE"),
]
FromBlock = Annotated[
    int | None,
    _option("--from-block", "The period's first. Earlier ones warm up.", min=0, metavar="N"),
]
ToBlock = Annotated[int | None, _option("--to-block", "The period's last.", min=0, metavar="N")]
Since = Annotated[
    str | None, _option("--since", "The period's first day or time, in UTC.", metavar="DATE")
]
Until = Annotated[str | None, _option("--until", "Its last day or time.", metavar="DATE")]
Holdout = Annotated[
    bool, _option("--holdout", "Judge only the fifth of addresses that no bundle is trained on.")
]


@dataclass(frozen=True)
class BacktestOptions:
    """The options of `evaluate` that only a backtest takes."""

    lists: Sequence[Path] | None = None
    kind: LabelKind | None = None
    from_block: int | None = None
    to_block: int | None = None
    since: str | None = None
    until: str | None = None
    holdout: bool = False
    known: Sequence[Path] | None = None

    def run(
        self,
        paths: Sequence[Path],
        settings: "Settings",
        chain: Chain | None,
        report: Path | None,
        *,
        seed: int,
        as_json: bool,
        skip_bad_rows: bool,
    ) -> None:
        """Replay the files through the pipeline, and print how every detector did."""
        from txhound.analysis.backtest import (
            BacktestPeriod,
            backtest,
            known_labels,
            labels_on,
            own_lists,
            read_lists,
        )
        from txhound.models.bundle import load_bundle
        from txhound.pipeline import Pipeline
        from txhound.rules.registry import configured
        from txhound.sources.history import files_source
        from txhound_services.cli.evaluate.backtest_tables import backtest_report, caveats
        from txhound_training.datasets.folders import HOLDOUT, part_of
        from txhound_training.evaluation.report import to_html, to_markdown

        check_range(self.from_block, self.to_block)
        period = BacktestPeriod.parsed(self.from_block, self.to_block, self.since, self.until)
        bundle, list_paths = load_bundle(settings.model), self.lists or own_lists(paths)
        lists = read_lists(list_paths, self.kind, skip_bad_rows=skip_bad_rows)
        known = read_lists(self.known or (), self.kind, skip_bad_rows=skip_bad_rows)
        with output_files(report) as (page,):
            source = files_source(paths, settings, skip_bad_rows=skip_bad_rows)(chain)
            refuse_overlap(report, inputs=[*source.files, *list_paths, *(self.known or ())])
            chain = chain or source.chain or Chain.ETHEREUM
            with saying_notes(lambda: source.notes):
                result = backtest(
                    Pipeline(chain, bundle, settings),
                    _with_progress(source, settings.batch_size, self.to_block),
                    labels_on(chain, lists, note),
                    period,
                    rules=[rule.name for rule, _ in configured(settings.rules)],
                    known=known_labels(known, note),
                    holdout=(lambda address: part_of(address) == HOLDOUT) if self.holdout else None,
                    seed=seed,
                )
            written = backtest_report(result)
            if as_json:
                figures = {**msgspec.to_builtins(result), "caveats": list(caveats(result))}
                typer.echo(msgspec.json.format(msgspec.json.encode(figures)))
            else:
                typer.echo(to_markdown(written))
            if page:
                page.write(to_html(written))


def _with_progress(source: "Source", rows: int, last_block: int | None) -> Iterator["ChainBatch"]:
    expected = source.totals(0, last_block)
    with progress_bars() as progress:
        bar = progress.add_task("Replaying", total=expected.rows if expected else None)
        for batch in source.batches(rows, 0, last_block):
            yield batch
            progress.advance(bar, batch.rows)
