"""`txhound evaluate`, which needs the `train` extra for all but a backtest.

What needs the extra is imported only when it is used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import msgspec
import typer

from txhound.chain.networks import ETHEREUM, Chain
from txhound.errors import InputError
from txhound.labels.label import LabelKind
from txhound.settings import Settings, load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import (
    note,
    output_files,
    print_json,
    progress_bars,
    refuse_overlap,
    saying_notes,
)
from txhound_services.cli.training import BackgroundOption, Folders, Seed
from txhound_training.recipe import ATTACK_STEPS, require_train_extra
from txhound_training.research.dlg_gnn.options import PASSES, LossName, StudyOptions
from txhound_training.research.gcn_ppo.preset import PAPER, Scaling

if TYPE_CHECKING:
    from txhound.chain.records import ChainBatch
    from txhound.sources.source import Source
    from txhound_training.datasets.folders import LabelledFolder
    from txhound_training.evaluation.report import EvaluationReport

_SEEDS = 3

_Results = tuple[object, "EvaluationReport"]
"""An evaluation's figures, which `--json` prints, and its report."""


class PresetName(StrEnum):
    """The published designs that `--preset` can train and compare."""

    PAPER = "paper"


def _option(name: str, meaning: str, **details: Any) -> Any:
    return typer.Option(name, help=meaning, rich_help_panel="Backtests", **details)


_Backtest = Annotated[
    bool, _option("--backtest", "Instead, replay files or folders and judge every detector.")
]
_Lists = Annotated[
    list[Path] | None,
    _option(
        "--labels",
        "A list of addresses or of attacks; may be repeated. Default: labels.csv.",
        metavar="FILE",
    ),
]
_ListKind = Annotated[
    LabelKind | None,
    _option("--as", "For lists that do not say what they are.", case_sensitive=False),
]
_KnownLists = Annotated[
    list[Path] | None,
    _option("--known", "A list that the rules may use; may be repeated.", metavar="FILE"),
]
_FromBlock = Annotated[
    int | None,
    _option("--from-block", "The period's first. Earlier ones warm up.", min=0, metavar="N"),
]
_ToBlock = Annotated[int | None, _option("--to-block", "The period's last.", min=0, metavar="N")]
_Since = Annotated[
    str | None, _option("--since", "The period's first day or time, in UTC.", metavar="DATE")
]
_Until = Annotated[str | None, _option("--until", "Its last day or time.", metavar="DATE")]
_Holdout = Annotated[
    bool, _option("--holdout", "Judge only the fifth of addresses that no bundle is trained on.")
]


def evaluate(
    folders: Folders,
    model: options.ModelOption = None,
    chain: options.ChainOption = None,
    all_wallets: Annotated[
        bool,
        typer.Option(
            "--all-wallets", help="Test on all, not the holdout: only for wallets it never saw."
        ),
    ] = False,
    across: Annotated[
        bool, typer.Option(help="Also fit trees on some folders and test them on the others.")
    ] = True,
    background: BackgroundOption = None,
    attack: Annotated[
        bool,
        typer.Option("--attack", help="Instead, measure the recall that a fraudster can take."),
    ] = False,
    fraudster_steps: Annotated[
        int, typer.Option(min=1, help="PPO steps for the fraudster of --attack.")
    ] = ATTACK_STEPS,
    preset: Annotated[
        PresetName | None,
        typer.Option(help="Train and compare the paper's pipelines, instead of testing a bundle."),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100,
            metavar="N",
            help=f"Runs of --preset, from --seed up. Default: {_SEEDS}.",
        ),
    ] = None,
    scaling: Annotated[
        Scaling | None,
        typer.Option(
            case_sensitive=False, help="How --preset scales. Default: the paper's min-max."
        ),
    ] = None,
    contracts: Annotated[
        bool,
        typer.Option("--contracts", help="Take the folders of tokens, where there are both kinds."),
    ] = False,
    steps: Annotated[
        int | None,
        typer.Option(
            min=10,
            metavar="N",
            help=f"Batches for each fit of DLG-GNN. Default: {PASSES} passes over the tokens.",
        ),
    ] = None,
    loss: Annotated[
        LossName | None,
        typer.Option(case_sensitive=False, help="DLG-GNN's loss. Default: bce, weighted by class."),
    ] = None,
    device: options.DeviceOption = None,
    seed: Seed = 0,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page, with figures.")
    ] = None,
    as_json: options.JsonOption = False,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
    backtest: _Backtest = False,
    labels: _Lists = None,
    kind: _ListKind = None,
    from_block: _FromBlock = None,
    to_block: _ToBlock = None,
    since: _Since = None,
    until: _Until = None,
    holdout: _Holdout = False,
    known: _KnownLists = None,
) -> None:
    """Measure a bundle on labelled wallets, or compare the models of token contracts.

    For contracts, FOLDER is a labelled folder of tokens, or the Graphs of Graphs download.
    For --backtest, it is any file or folder of chain history.
    """
    if preset and (model or all_wallets or attack):
        raise InputError("--preset trains its own models: no --model, --all-wallets or --attack")
    if (seeds or scaling) and not preset:
        raise InputError(f"--{'seeds' if seeds else 'scaling'} goes with --preset")
    if background and (preset or attack or backtest or contracts):
        raise InputError(
            "--background goes with none of --preset, --attack, --backtest and --contracts"
        )
    settings = load_settings(config, model=model, device=device)
    backtest_options = BacktestOptions(
        lists=labels,
        kind=kind,
        from_block=from_block,
        to_block=to_block,
        since=since,
        until=until,
        holdout=holdout,
        known=known,
    )
    if backtest:
        if preset or attack or all_wallets or contracts or steps or loss:
            raise InputError(
                "--backtest goes with none of --preset, --attack, --all-wallets, --contracts, "
                "--steps and --loss"
            )
        with output_files(report) as (page,):
            results = backtest_options.run(folders, settings, chain, report, seed, skip_bad_rows)
            _write(results, page, as_json=as_json)
        return
    if backtest_options != BacktestOptions():
        raise InputError("--labels, --known, --as, --holdout and a period go with --backtest")
    require_train_extra()
    from txhound.models.bundle import load_bundle
    from txhound_training.datasets.folders import HOLDOUT, PARTS, each_folder, wallet_folders
    from txhound_training.research.dlg_gnn.gog import is_download

    # An HTML file among the inputs is an earlier report, which may be replaced.
    refuse_overlap(report, inputs=(p for f in folders for p in f.rglob("*") if p.suffix != ".html"))
    bundle = None if preset else load_bundle(settings.model)
    is_gog = any(map(is_download, folders))
    if is_gog and (model or folders[1:]):
        raise InputError("Graphs of Graphs is evaluated by itself: no other folder, and no --model")
    named_chain, chain = chain, chain or ETHEREUM
    with output_files(report) as (page,):
        paths = [] if is_gog else folders
        every = list(each_folder(paths, chain, skip_bad_rows=skip_bad_rows, note=note))

        if contracts or all(folder.is_of_tokens for folder in every):
            if preset or all_wallets or attack:
                raise InputError("--preset, --all-wallets and --attack need folders of wallets")
            results = _compare_token_models(
                folders[0] if is_gog else every,
                named_chain,
                settings,
                StudyOptions(seed=seed, steps=steps, loss=loss or LossName.BCE),
                skip_bad_rows=skip_bad_rows,
                with_curves=page is not None,
            )
        elif steps or loss or device:
            raise InputError("--steps, --loss and --device are for contracts: add --contracts")
        else:
            labelled = wallet_folders(every, note)
            with progress_bars() as progress:
                if not bundle:
                    from txhound_training.research.gcn_ppo.compare import compare
                    from txhound_training.research.gcn_ppo.report import comparison_report

                    runs = range(seed, seed + (seeds or _SEEDS))
                    chosen = replace(PAPER, scaling=scaling or PAPER.scaling)
                    comparison, plot_data = compare(labelled, chosen, runs, progress)
                    results = comparison, comparison_report(comparison, plot_data if page else ())
                elif attack:
                    from txhound_training.evaluation.evasion import evasion_report, measure_evasion

                    evasion = measure_evasion(
                        bundle,
                        labelled,
                        chain,
                        progress,
                        fraudster_steps=fraudster_steps,
                        seed=seed,
                        parts=PARTS if all_wallets else (HOLDOUT,),
                    )
                    results = evasion, evasion_report(evasion)
                else:
                    from txhound_training.datasets.background import read_background
                    from txhound_training.evaluation import evaluate as bundles

                    blocks = read_background(
                        background or (), chain, skip_bad_rows=skip_bad_rows, note=note
                    )
                    evaluation = bundles.evaluate(
                        bundle,
                        labelled,
                        chain,
                        progress,
                        all_wallets=all_wallets,
                        across_folders=across,
                        with_curves=page is not None,
                        background=blocks,
                        seed=seed,
                    )
                    results = evaluation, bundles.bundle_report(evaluation)
        _write(results, page, as_json=as_json)


def _write(results: _Results, page: BinaryIO | None, *, as_json: bool) -> None:
    from txhound_training.evaluation.report import to_html, to_markdown

    figures, report = results
    if as_json:
        print_json(figures)
    else:
        typer.echo(to_markdown(report))
    if page:
        page.write(to_html(report))


def _compare_token_models(
    source: Path | Sequence["LabelledFolder"],
    chain: Chain | None,
    settings: Settings,
    chosen: StudyOptions,
    *,
    skip_bad_rows: bool,
    with_curves: bool,
) -> _Results:
    """Compare token models on labelled folders, or on the Graphs of Graphs download at a path."""
    from txhound_training.datasets.folders import token_folders
    from txhound_training.research.dlg_gnn import dataset, gog, study

    with progress_bars() as progress:
        if isinstance(source, Path):
            chains = gog.open_download(source, chain, skip_bad_rows=skip_bad_rows, note=note)
            for one in chains:
                study.require_both_classes(f"{source}, on {one.chain},", one.labels.values())
            datasets = (one.read(settings.temp_dir, progress, note) for one in chains)
        else:
            if not (folders := token_folders(source, note)):
                raise InputError("--contracts: none of the folders has labels of token contracts")
            for folder in folders:
                study.require_both_classes(folder.name, folder.labels.values())
            chain = chain or ETHEREUM
            datasets = (dataset.folder_dataset(one, chain, settings.temp_dir) for one in folders)
        chosen = replace(chosen, model=settings.model, device=study.torch_device(settings.device))
        result = study.run_study(datasets, chosen, progress, with_curves=with_curves)
    return result, study.study_report(result)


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
        settings: Settings,
        chain: Chain | None,
        report: Path | None,
        seed: int,
        skip_bad_rows: bool,
    ) -> _Results:
        """Replay the files through the pipeline, and measure every detector."""
        from txhound.analysis import attack_backtest, backtest
        from txhound.models.bundle import load_bundle
        from txhound.pipeline import Pipeline
        from txhound.rules.registry import configured
        from txhound.sources.history import files_source
        from txhound_training.datasets.folders import HOLDOUT, part_of
        from txhound_training.evaluation.backtest_report import (
            attack_caveats,
            attack_report,
            backtest_report,
            caveats,
        )

        options.check_range(self.from_block, self.to_block)
        period = backtest.BacktestPeriod.parsed(
            self.from_block, self.to_block, self.since, self.until
        )
        bundle = load_bundle(settings.model)
        list_paths = self.lists or attack_backtest.lists_beside(paths) or backtest.own_lists(paths)
        attack_lists = list(filter(attack_backtest.is_attack_list, list_paths))
        if attack_lists and (self.holdout or len(attack_lists) < len(list_paths)):
            raise InputError("a list of attacks goes with neither --holdout nor lists of addresses")
        attacks = attack_backtest.read_attacks(attack_lists)
        address_lists = () if attack_lists else list_paths
        lists = backtest.read_lists(address_lists, self.kind, skip_bad_rows=skip_bad_rows)
        known = backtest.read_lists(self.known or (), self.kind, skip_bad_rows=skip_bad_rows)
        source = files_source(paths, settings, skip_bad_rows=skip_bad_rows)(chain)
        refuse_overlap(report, inputs=[*source.files, *list_paths, *(self.known or ())])
        chain = chain or source.chain or ETHEREUM
        # A suspect counts from the block that accused it, so no revision may wait.
        pipeline = Pipeline(chain, bundle, settings.model_copy(update={"gather_seconds": 0}))
        batches = _with_progress(source, settings.batch_size, self.to_block)
        with saying_notes(lambda: source.notes):
            if attack_lists:
                caught = attack_backtest.backtest_attacks(
                    pipeline, batches, attacks, period, backtest.known_labels(known, note)
                )
                figures = {**msgspec.to_builtins(caught), "caveats": list(attack_caveats(caught))}
                return figures, attack_report(caught)
            result = backtest.backtest(
                pipeline,
                batches,
                backtest.labels_on(chain, lists, note),
                period,
                rules=[rule.name for rule in configured(settings.rules) if rule.is_enabled],
                known=backtest.known_labels(known, note),
                holdout=(lambda address: part_of(address) == HOLDOUT) if self.holdout else None,
                seed=seed,
            )
        figures = {**msgspec.to_builtins(result), "caveats": list(caveats(result))}
        return figures, backtest_report(result)


def _with_progress(source: "Source", rows: int, last_block: int | None) -> Iterator["ChainBatch"]:
    expected = source.totals(0, last_block)
    with progress_bars() as progress:
        bar = progress.add_task("Replaying", total=expected.rows if expected else None)
        for batch in source.batches(rows, 0, last_block):
            yield batch
            progress.advance(bar, batch.rows)
