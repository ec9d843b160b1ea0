"""`txhound train`, which needs the `train` extra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.networks import ETHEREUM, Chain
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import note, progress_bars, say
from txhound_training.recipe import (
    CodeRecipe,
    Recipe,
    TokenRecipe,
    recipe_from,
    require_train_extra,
)

Folders = Annotated[
    list[Path],
    typer.Argument(
        metavar="FOLDER", help="Folders with a labels.csv or XBlock's layout, or a folder of those."
    ),
]
BackgroundOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Whole blocks with no labels; may be repeated."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="One seed gives one result.")]


def train(
    context: typer.Context,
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
    least_payment: Annotated[
        float, typer.Option(min=0, help="Coins that it must usually be paid at a time.")
    ] = Recipe.least_payment,
    background: BackgroundOption = None,
    medium_per_million: Annotated[
        float, typer.Option(min=0, help="Medium findings a million transactions of --background.")
    ] = Recipe.medium_per_million,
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
    contract_chain: Annotated[
        Chain | None,
        options.chain_option("The chain of the folders of tokens, if not --chain."),
    ] = None,
    precision: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of flagged tokens that must be labelled fraud."),
    ] = TokenRecipe.precision,
    dlg_steps: Annotated[
        int, typer.Option(min=10, help="DLG-GNN batches.")
    ] = TokenRecipe.dlg_steps,
    code_false_positive_budget: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of benign contracts' code that may be flagged."),
    ] = CodeRecipe.code_false_positive_budget,
    model: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The bundle whose models to keep where there are no labels of their kind.",
        ),
    ] = None,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Train the models of wallets (by self-play), of tokens and of code, and write a bundle."""
    require_train_extra()
    from txhound.models.bundle import (
        check_vacant,
        load_bundle,
        save_bundle,
        with_code_model_of,
        with_token_model_of,
    )
    from txhound_training.datasets.background import read_background
    from txhound_training.datasets.contracts import contract_files, read_contracts
    from txhound_training.datasets.folders import (
        each_folder,
        labelled_folders,
        token_folders,
        wallet_folders,
    )

    check_vacant(out)
    bundle = kept = load_bundle(load_settings(model=model).model)
    chain = chain or ETHEREUM
    named_chain = None if contract_chain else chain
    code_files = contract_files(folders)
    contracts = read_contracts(code_files) if code_files else None
    histories = [path for path in folders if not contract_files([path]) or labelled_folders(path)]
    every = list(each_folder(histories, named_chain, skip_bad_rows=skip_bad_rows, note=note))
    of_tokens = token_folders(every, note, contract_chain or chain)
    rest = [folder for folder in every if not folder.is_of_tokens]
    of_wallets = wallet_folders(rest, note) if rest else []
    if background and not of_wallets:
        raise InputError("--background is for the wallet models, and no folder is of wallets")
    blocks = read_background(background or (), chain, skip_bad_rows=skip_bad_rows, note=note)
    from txhound_training.bytecode.train import check_enough, train_code
    from txhound_training.tokens.train import train_tokens, training_labels
    from txhound_training.wallets.train import train as train_wallets

    if of_tokens:
        training_labels(of_tokens)  # Refuses too few before the wallet models take their time.
    if contracts is not None:
        check_enough(contracts)
    # An option sets the field of its own name in any recipe.
    recipe = recipe_from(Recipe, context.params)
    with progress_bars() as progress:
        if of_wallets:
            bundle = train_wallets(of_wallets, chain, recipe, progress, note, blocks)
        if of_tokens:
            plan = recipe_from(TokenRecipe, context.params)
            bundle = train_tokens(bundle, of_tokens, [contract_chain or chain], plan, progress)
        else:
            bundle = with_token_model_of(kept, bundle)
        if contracts is not None:
            bundle = train_code(bundle, contracts, recipe_from(CodeRecipe, context.params))
        else:
            bundle = with_code_model_of(kept, bundle)
    save_bundle(bundle, out)
    manifest, tokens = bundle.manifest, bundle.manifest.contracts
    if of_wallets:
        for name, figures in manifest.metrics["out_of_fold"].items():
            _show(name, figures)
    else:
        note(f"no folder is of wallets, so their models are those of {kept.manifest.version}")
    if tokens and of_tokens:
        _show(f"{tokens.validated_chains[0]} tokens", tokens.metrics["out_of_fold"])
        if tokens.threshold == 1:
            reason = f"no threshold reaches a precision of {precision}"
            note(f"{reason}, so no token will raise an alert")
    elif tokens:
        note(f"no folder is of tokens, so their models are those of {kept.manifest.version}")
    if manifest.code and contracts is not None:
        for name, figures in manifest.code.metrics.items():
            shown = ", ".join(f"{key} {figure}" for key, figure in figures.items())
            say(f"contract code, {name.replace('_', ' ')}: {shown}")
    say(f"Wrote bundle {manifest.version}, with threshold {manifest.threshold:.4f}, to {out}")


def _show(name: str, figures: Mapping[str, float]) -> None:
    shown = [key for key in figures if key.endswith(("roc_auc", "ever_flagged"))]
    say(f"{name}, out of fold: " + ", ".join(f"{key} {figures[key]:.4f}" for key in shown))
