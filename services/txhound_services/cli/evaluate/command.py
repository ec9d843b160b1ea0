"""`txhound evaluate`, which needs the `train` extra for all but a backtest.

What needs the extra is imported only when it is used.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.evaluate import backtest as backtests
from txhound_services.cli.outputs import note, output_files, progress_bars, refuse_overlap
from txhound_services.cli.training import Folders, Seed
from txhound_training.recipe import ATTACK_STEPS, require_train_extra
from txhound_training.research.dlg_gnn.options import PASSES, LossName, StudyOptions

if TYPE_CHECKING:
    from txhound.models.bundle import Bundle
    from txhound.settings import Settings
    from txhound_training.datasets.folders import LabelledFolder
    from txhound_training.evaluation.report import EvaluationReport

_SEEDS = 3

_Results = tuple[object, "EvaluationReport"]
"""An evaluation's figures, which `--json` prints, and its report."""


class PresetName(StrEnum):
    """The published designs that `--preset` can train and compare."""

    PAPER = "paper"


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
    backtest: backtests.Switch = False,
    labels: backtests.Lists = None,
    kind: backtests.ListKind = None,
    from_block: backtests.FromBlock = None,
    to_block: backtests.ToBlock = None,
    since: backtests.Since = None,
    until: backtests.Until = None,
    holdout: backtests.Holdout = False,
    known: backtests.KnownLists = None,
) -> None:
    """Measure a bundle on labelled wallets, or compare the models of token contracts.

    For contracts, FOLDER is a labelled folder of tokens, or the Graphs of Graphs download.
    For --backtest, it is any file or folder of chain history.
    """
    if preset and (model or all_wallets or attack):
        raise InputError("--preset trains its own models: no --model, --all-wallets or --attack")
    if seeds and not preset:
        raise InputError("--seeds goes with --preset")
    from txhound.settings import load_settings

    settings = load_settings(config, model=model, device=device)
    backtest_options = backtests.BacktestOptions(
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
        backtest_options.run(
            folders,
            settings,
            chain,
            report,
            seed=seed,
            as_json=as_json,
            skip_bad_rows=skip_bad_rows,
        )
        return
    if backtest_options != backtests.BacktestOptions():
        raise InputError("--labels, --known, --as, --holdout and a period go with --backtest")
    require_train_extra()
    from txhound.models.bundle import load_bundle
    from txhound_training.datasets.folders import each_folder, wallet_folders
    from txhound_training.evaluation.report import to_html, to_markdown
    from txhound_training.research.dlg_gnn.gog import is_download

    # An HTML file among the inputs is an earlier report, which may be replaced.
    refuse_overlap(report, inputs=(p for f in folders for p in f.rglob("*") if p.suffix != ".html"))
    bundle = None if preset else load_bundle(settings.model)
    is_gog = any(map(is_download, folders))
    if is_gog and (model or folders[1:]):
        raise InputError("Graphs of Graphs is evaluated by itself: no other folder, and no --model")
    named_chain, chain = chain, chain or Chain.ETHEREUM
    with output_files(report) as (page,):
        illustrated = page is not None
        paths = [] if is_gog else folders
        every = list(each_folder(paths, chain, skip_bad_rows=skip_bad_rows, note=note))

        if contracts or all(folder.is_of_tokens for folder in every):
            if preset or all_wallets or attack:
                raise InputError("--preset, --all-wallets and --attack need folders of wallets")
            figures, written = _compare_token_models(
                folders[0] if is_gog else every,
                named_chain,
                settings,
                StudyOptions(seed=seed, steps=steps, loss=loss or LossName.BCE),
                skip_bad_rows=skip_bad_rows,
                illustrated=illustrated,
            )
        elif steps or loss or device:
            raise InputError("--steps, --loss and --device are for contracts: add --contracts")
        elif bundle and attack:
            labelled = wallet_folders(every, note)
            figures, written = _attack(
                bundle, labelled, chain, seed=seed, steps=fraudster_steps, all_wallets=all_wallets
            )
        elif bundle:
            from txhound_training.evaluation.evaluate import bundle_report
            from txhound_training.evaluation.evaluate import evaluate as evaluate_bundle

            labelled = wallet_folders(every, note)
            with progress_bars() as progress:
                evaluation = evaluate_bundle(
                    bundle,
                    labelled,
                    chain,
                    progress,
                    all_wallets=all_wallets,
                    across_folders=across,
                    with_curves=illustrated,
                    seed=seed,
                )
            figures, written = evaluation, bundle_report(evaluation)
        else:
            runs = range(seed, seed + (seeds or _SEEDS))
            labelled = wallet_folders(every, note)
            figures, written = _compare_paper_pipelines(labelled, runs, illustrated=illustrated)
        typer.echo(
            msgspec.json.format(msgspec.json.encode(figures)) if as_json else to_markdown(written)
        )
        if page:
            page.write(to_html(written))


def _attack(
    bundle: "Bundle",
    folders: Sequence["LabelledFolder"],
    chain: Chain,
    *,
    seed: int,
    steps: int,
    all_wallets: bool,
) -> _Results:
    from txhound_training.datasets.folders import HOLDOUT, PARTS
    from txhound_training.evaluation.evasion import evasion_report, measure_evasion

    parts = PARTS if all_wallets else (HOLDOUT,)
    with progress_bars() as progress:
        evasion = measure_evasion(
            bundle, folders, chain, progress, fraudster_steps=steps, seed=seed, parts=parts
        )
    return evasion, evasion_report(evasion)


def _compare_paper_pipelines(
    folders: Sequence["LabelledFolder"], seeds: Sequence[int], *, illustrated: bool
) -> _Results:
    from txhound_training.research.gcn_ppo.compare import compare
    from txhound_training.research.gcn_ppo.preset import PAPER
    from txhound_training.research.gcn_ppo.report import comparison_report

    with progress_bars() as progress:
        comparison, plot_data = compare(folders, PAPER, seeds, progress)
    return comparison, comparison_report(comparison, plot_data if illustrated else ())


def _compare_token_models(
    source: Path | Sequence["LabelledFolder"],
    chain: Chain | None,
    settings: "Settings",
    chosen: StudyOptions,
    *,
    skip_bad_rows: bool,
    illustrated: bool,
) -> _Results:
    """Compare token models on labelled folders, or on the Graphs of Graphs download at a path."""
    from txhound_training.datasets.folders import token_folders
    from txhound_training.research.dlg_gnn.dataset import folder_dataset
    from txhound_training.research.dlg_gnn.gog import open_download
    from txhound_training.research.dlg_gnn.study import (
        require_both_classes,
        run_study,
        study_report,
        torch_device,
    )

    progress, temp_dir = progress_bars(), settings.temp_dir
    if isinstance(source, Path):
        chains = open_download(source, chain, skip_bad_rows=skip_bad_rows, note=note)
        for one in chains:
            require_both_classes(f"{source}, on {one.chain},", one.labels.values())
        datasets = (one.read(temp_dir, progress, note) for one in chains)
    else:
        if not (folders := token_folders(source, note)):
            raise InputError("--contracts: none of the folders has labels of token contracts")
        for folder in folders:
            require_both_classes(folder.name, folder.labels.values())
        datasets = (folder_dataset(folder, chain or Chain.ETHEREUM, temp_dir) for folder in folders)
    chosen = replace(chosen, model=settings.model, device=torch_device(settings.device))
    with progress:
        study = run_study(datasets, chosen, progress, with_curves=illustrated)
    return study, study_report(study)
