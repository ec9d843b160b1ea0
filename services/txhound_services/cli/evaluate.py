"""`txhound evaluate`, which needs the `train` extra."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import progress_bars
from txhound_services.cli.outputs import output_files, refuse_overlap
from txhound_services.cli.training import Folders, Seed, note, require_train_extra
from txhound_training.recipe import ATTACK_STEPS

if TYPE_CHECKING:
    from txhound.bundles.bundle import Bundle
    from txhound_training.datasets.folders import LabelledFolder
    from txhound_training.evaluation.report.blocks import Report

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
    seed: Seed = 0,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page, with figures.")
    ] = None,
    as_json: options.JsonOption = False,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Measure a bundle on labelled history, beside a baseline that sees only dates."""
    if preset and (model or all_wallets or attack):
        raise InputError("--preset trains its own models: no --model, --all-wallets or --attack")
    if seeds and not preset:
        raise InputError("--seeds goes with --preset")
    require_train_extra()
    from txhound.bundles.bundle import load_bundle
    from txhound.settings import load_settings
    from txhound_training.datasets.folders import read_folders
    from txhound_training.evaluation.report.blocks import to_markdown
    from txhound_training.evaluation.report.page import to_html

    # An HTML file among the inputs is an earlier report, which may be replaced.
    refuse_overlap(report, inputs=(p for f in folders for p in f.rglob("*") if p.suffix != ".html"))
    bundle = None if preset else load_bundle(load_settings(model=model).model)
    chain = chain or Chain.ETHEREUM
    with output_files(report) as (page,):
        labelled = read_folders(folders, chain, skip_bad_rows=skip_bad_rows, note=note)
        illustrated = page is not None
        if bundle and attack:
            figures, written = _attack(
                bundle, labelled, chain, seed, fraudster_steps, all_wallets=all_wallets
            )
        elif bundle:
            figures, written = _test_bundle(
                bundle,
                labelled,
                chain,
                seed,
                all_wallets=all_wallets,
                across=across,
                illustrated=illustrated,
            )
        else:
            figures, written = _run_paper(
                labelled, range(seed, seed + (seeds or _SEEDS)), illustrated=illustrated
            )
        typer.echo(
            msgspec.json.format(msgspec.json.encode(figures)) if as_json else to_markdown(written)
        )
        if page:
            page.write(to_html(written))


def _test_bundle(
    bundle: "Bundle",
    folders: Sequence["LabelledFolder"],
    chain: Chain,
    seed: int,
    *,
    all_wallets: bool,
    across: bool,
    illustrated: bool,
) -> tuple[object, "Report"]:
    from txhound_training.evaluation.evaluate import evaluate as evaluate_bundle
    from txhound_training.evaluation.tables import bundle_report

    with progress_bars() as progress:
        evaluation = evaluate_bundle(
            bundle,
            folders,
            chain,
            progress,
            all_wallets=all_wallets,
            across_folders=across,
            with_curves=illustrated,
            seed=seed,
        )
    return evaluation, bundle_report(evaluation)


def _attack(
    bundle: "Bundle",
    folders: Sequence["LabelledFolder"],
    chain: Chain,
    seed: int,
    steps: int,
    *,
    all_wallets: bool,
) -> tuple[object, "Report"]:
    from txhound_training.datasets.split import HOLDOUT, PARTS
    from txhound_training.evaluation.evasion import measure_evasion
    from txhound_training.evaluation.evasion_tables import evasion_report

    parts = PARTS if all_wallets else (HOLDOUT,)
    with progress_bars() as progress:
        evasion = measure_evasion(
            bundle, folders, chain, progress, fraudster_steps=steps, seed=seed, parts=parts
        )
    return evasion, evasion_report(evasion)


def _run_paper(
    folders: Sequence["LabelledFolder"], seeds: Sequence[int], *, illustrated: bool
) -> tuple[object, "Report"]:
    from txhound_training.paper.compare import compare
    from txhound_training.paper.figures import illustrated_report
    from txhound_training.paper.preset import PAPER
    from txhound_training.paper.tables import comparison_report

    with progress_bars() as progress:
        comparison, exhibits = compare(folders, PAPER, seeds, progress)
    if illustrated:
        return comparison, illustrated_report(comparison, exhibits)
    return comparison, comparison_report(comparison)
