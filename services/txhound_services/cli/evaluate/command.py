"""`txhound evaluate`, which needs the `train` extra for all but a backtest."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import note
from txhound_services.cli.evaluate import backtest as backtests
from txhound_services.cli.evaluate import wallets
from txhound_services.cli.outputs import output_files, refuse_overlap
from txhound_services.cli.training import Folders, Seed
from txhound_training.extra import require_train_extra
from txhound_training.recipe import ATTACK_STEPS
from txhound_training.research.dlg_gnn.options import PASSES, LossName, StudyOptions

_SEEDS = 3


class PresetName(StrEnum):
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
    backtest: backtests.Flag = False,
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
    period = from_block, to_block, since, until
    asked = backtests.BacktestOptions(labels, kind, *period, holdout, known)
    if backtest:
        if preset or attack or all_wallets or contracts or steps or loss:
            raise InputError(
                "--backtest goes with none of --preset, --attack, --all-wallets, --contracts, "
                "--steps and --loss"
            )
        asked.run(
            folders,
            settings,
            chain,
            report,
            seed=seed,
            as_json=as_json,
            skip_bad_rows=skip_bad_rows,
        )
        return
    if asked != backtests.BacktestOptions():
        raise InputError("--labels, --known, --as, --holdout and a period go with --backtest")
    require_train_extra()
    from txhound.models.bundle import load_bundle
    from txhound_training.datasets.folders import each_folder, wallet_folders
    from txhound_training.evaluation.report.blocks import to_markdown
    from txhound_training.evaluation.report.page import to_html
    from txhound_training.research.dlg_gnn.gog.layout import is_download
    from txhound_training.tokens.folders import token_folders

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
        figures: object
        if contracts or all(folder.is_of_tokens for folder in every):
            if preset or all_wallets or attack:
                raise InputError("--preset, --all-wallets and --attack need folders of wallets")
            from txhound_services.cli.evaluate.contracts import ContractEvaluation

            chosen = StudyOptions(seed, steps, loss or LossName.BCE, model=settings.model)
            evaluation = ContractEvaluation(settings, chosen, illustrated)
            figures, written = (
                evaluation.of_download(folders[0], named_chain, skip_bad_rows=skip_bad_rows)
                if is_gog
                else evaluation.of_folders(token_folders(every, note), chain)
            )
        elif steps or loss or device:
            raise InputError("--steps, --loss and --device are for contracts: add --contracts")
        elif bundle and attack:
            labelled = wallet_folders(every, note)
            figures, written = wallets.under_attack(
                bundle, labelled, chain, seed, fraudster_steps, all_wallets=all_wallets
            )
        elif bundle:
            figures, written = wallets.of_bundle(
                bundle,
                wallet_folders(every, note),
                chain,
                seed,
                all_wallets=all_wallets,
                across=across,
                illustrated=illustrated,
            )
        else:
            runs = range(seed, seed + (seeds or _SEEDS))
            figures, written = wallets.of_paper(
                wallet_folders(every, note), runs, illustrated=illustrated
            )
        typer.echo(
            msgspec.json.format(msgspec.json.encode(figures)) if as_json else to_markdown(written)
        )
        if page:
            page.write(to_html(written))
