"""`txhound train` and `txhound evaluate`, which need the `train` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import progress_bars, say
from txhound_training.recipe import Recipe

_Folders = Annotated[
    list[Path],
    typer.Argument(
        metavar="FOLDER...",
        help="Folders with a labels.csv or XBlock's layout, or a folder of those.",
    ),
]
_Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="One seed gives one result.")]


def train(
    folders: _Folders,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the bundle.")],
    chain: options.ChainOption = None,
    seed: _Seed = Recipe.seed,
    false_positive_budget: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of benign wallets that may ever be flagged."),
    ] = Recipe.false_positive_budget,
    least_received: Annotated[
        float, typer.Option(min=0, help="Coins that a wallet must have received to raise an alert.")
    ] = Recipe.least_received,
    tree_rounds: Annotated[int, typer.Option(min=1, help="Trees to grow.")] = Recipe.tree_rounds,
    gcn_steps: Annotated[int, typer.Option(min=10, help="GCN batches.")] = Recipe.gcn_steps,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Train XGBoost and a GCN on labelled history, and write a bundle."""
    _require_train_extra()
    from txhound.bundles.bundle import check_vacant, save_bundle
    from txhound_training.datasets.folders import read_folders

    check_vacant(out)
    chain = chain or Chain.ETHEREUM
    labelled = read_folders(folders, chain, skip_bad_rows=skip_bad_rows, note=_note)
    from txhound_training.train import train as train_bundle

    recipe = Recipe(seed, tree_rounds, gcn_steps, false_positive_budget, least_received)
    with progress_bars() as progress:
        bundle = train_bundle(labelled, chain, recipe, progress, _note)
    save_bundle(bundle, out)
    manifest = bundle.manifest
    for name, figures in manifest.metrics["out_of_fold"].items():
        shown = [key for key in figures if key == "roc_auc" or key.endswith("ever_flagged")]
        say(f"{name}, out of fold: " + ", ".join(f"{key} {figures[key]:.4f}" for key in shown))
    say(f"Wrote bundle {manifest.version}, with threshold {manifest.threshold:.4f}, to {out}")


def evaluate(
    folders: _Folders,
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
    seed: _Seed = 0,
    as_json: options.JsonOption = False,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Measure a bundle on labelled history, beside a baseline that sees only dates."""
    _require_train_extra()
    import msgspec

    from txhound.bundles.bundle import load_bundle
    from txhound.settings import load_settings
    from txhound_training.datasets.folders import read_folders
    from txhound_training.evaluation.evaluate import evaluate as evaluate_bundle
    from txhound_training.evaluation.tables import render

    bundle = load_bundle(load_settings(model=model).model)
    chain = chain or Chain.ETHEREUM
    labelled = read_folders(folders, chain, skip_bad_rows=skip_bad_rows, note=_note)
    with progress_bars() as progress:
        result = evaluate_bundle(
            bundle,
            labelled,
            chain,
            progress,
            all_wallets=all_wallets,
            across_folders=across,
            seed=seed,
        )
    typer.echo(msgspec.json.format(msgspec.json.encode(result)) if as_json else render(result))


def _note(text: str) -> None:
    say(f"note: {text}")


def _require_train_extra() -> None:
    for module in ("onnxscript", "scipy", "torch", "torch_geometric", "xgboost"):
        if find_spec(module) is None:
            raise InputError(
                f"this command needs the train extra, and {module} is missing. "
                "In a checkout, run: make install"
            )
