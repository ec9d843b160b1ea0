"""`txhound train`, which needs the `train` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import progress_bars, say
from txhound_training.recipe import Recipe

Folders = Annotated[
    list[Path],
    typer.Argument(
        metavar="FOLDER...",
        help="Folders with a labels.csv or XBlock's layout, or a folder of those.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="One seed gives one result.")]


def train(
    folders: Folders,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the bundle.")],
    chain: options.ChainOption = None,
    seed: Seed = Recipe.seed,
    false_positive_budget: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of benign wallets that may ever be flagged."),
    ] = Recipe.false_positive_budget,
    least_received: Annotated[
        float, typer.Option(min=0, help="Coins that a wallet must have received to raise an alert.")
    ] = Recipe.least_received,
    tree_rounds: Annotated[int, typer.Option(min=1, help="Trees to grow.")] = Recipe.tree_rounds,
    gcn_steps: Annotated[int, typer.Option(min=10, help="GCN batches.")] = Recipe.gcn_steps,
    self_play_rounds: Annotated[
        int, typer.Option(min=0, help="Fraudsters to harden the models against, one after another.")
    ] = Recipe.self_play_rounds,
    fraudster_steps: Annotated[
        int, typer.Option(min=1, help="PPO steps for each fraudster.")
    ] = Recipe.fraudster_steps,
    detector_steps: Annotated[
        int, typer.Option(min=1, help="PPO steps for the detector.")
    ] = Recipe.detector_steps,
    gan_steps: Annotated[int, typer.Option(min=1, help="GAN batches.")] = Recipe.gan_steps,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Train XGBoost, a GCN and a PPO detector by self-play, and write a bundle."""
    require_train_extra()
    from txhound.bundles.bundle import check_vacant, save_bundle
    from txhound_training.datasets.folders import read_folders

    check_vacant(out)
    chain = chain or Chain.ETHEREUM
    labelled = read_folders(folders, chain, skip_bad_rows=skip_bad_rows, note=note)
    from txhound_training.train import train as train_bundle

    recipe = Recipe(
        seed,
        tree_rounds,
        gcn_steps,
        false_positive_budget,
        least_received,
        self_play_rounds,
        fraudster_steps,
        detector_steps,
        gan_steps,
    )
    with progress_bars() as progress:
        bundle = train_bundle(labelled, chain, recipe, progress, note)
    save_bundle(bundle, out)
    manifest = bundle.manifest
    for name, figures in manifest.metrics["out_of_fold"].items():
        shown = [key for key in figures if key == "roc_auc" or key.endswith("ever_flagged")]
        say(f"{name}, out of fold: " + ", ".join(f"{key} {figures[key]:.4f}" for key in shown))
    say(f"Wrote bundle {manifest.version}, with threshold {manifest.threshold:.4f}, to {out}")


def note(text: str) -> None:
    say(f"note: {text}")


def require_train_extra() -> None:
    for module in (
        "matplotlib",
        "onnxscript",
        "pettingzoo",
        "sklearn",
        "stable_baselines3",
        "torch_geometric",
        "xgboost",
    ):
        if find_spec(module) is None:
            raise InputError(
                f"this command needs the train extra, and {module} is missing. "
                "In a checkout, run: make install"
            )
