"""Whole retrainings of simulated tokens. The contract model is really trained only once."""

import pytest
from msgspec.structs import replace

from tests.pipelines import changed
from tests.simulated_folders import write_token_folder
from tests.training.retraining.jobs import a_job
from txhound.chain.networks import ETHEREUM, POLYGON
from txhound.errors import InputError
from txhound.models.bundle import load_bundle, save_bundle, with_token_model, with_token_model_of
from txhound.simulator.chain import simulate
from txhound_training.retraining import gate
from txhound_training.retraining import run as retraining
from txhound_training.retraining.archive import Archive
from txhound_training.retraining.job import (
    CANDIDATE_BUNDLE,
    CURRENT_BUNDLE,
    RetrainingOutcome,
    recipe_with,
    token_recipe_with,
)
from txhound_training.retraining.run import ModelResult


def run(job, current, folder):
    save_bundle(current, folder / CURRENT_BUNDLE)
    result, left = retraining.retrain(job, folder, print), folder / CANDIDATE_BUNDLE
    return result, load_bundle(left) if left.exists() else None


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Enough labelled tokens in the Ethereum archive, and a few of Polygon as base data."""
    folder, small = tmp_path_factory.mktemp("tokens"), {"users": 60, "days": 20, "frauds": 0}
    stream = simulate(seed=1, rugs=35, honest_tokens=35, **small)
    Archive(folder / "archive", ETHEREUM).add(stream.records)
    write_token_folder(simulate(seed=2, rugs=3, honest_tokens=3, **small), folder / "base")
    return a_job(
        folder,
        stream.token_labels,
        base_data=[str(folder / "base")],
        contract_chain=POLYGON,
        recipe={"trees": 10, "dlg_steps": 10},
        least_holdout=3,
    )


@pytest.fixture(scope="module")
def first(job, fixed_bundle, tmp_path_factory):
    return run(job, fixed_bundle, tmp_path_factory.mktemp("first"))


def train_again(monkeypatch, trained):
    monkeypatch.setattr(
        retraining, "train_tokens", lambda base, *_: with_token_model_of(trained, base)
    )


def upside_down(bundle):
    model = bundle.manifest.contracts
    entries = tuple(replace(entry, weight=-entry.weight) for entry in model.models)
    return with_token_model(bundle, replace(model, models=entries), bundle.files)


def test_token_labels_alone_publish_a_contract_model_beside_the_same_wallet_models(
    first, fixed_bundle
):
    result, published = first

    assert (result.outcome, result.candidate) == (
        RetrainingOutcome.PUBLISHED,
        published.manifest.version,
    )
    assert result.reason.startswith("wallets (unchanged): no labelled ones")
    assert result.figures[gate.TOKEN_CAUGHT][1] > 0
    assert published.files.items() > fixed_bundle.files.items()
    for name in ("models", "threshold", "validated_chains"):
        assert getattr(published.manifest, name) == getattr(fixed_bundle.manifest, name)
    made_by = published.manifest.contracts.provenance
    assert (made_by["recipe"]["trees"], len(made_by["folders"])) == (10, 2)


def test_a_chain_with_too_few_tokens_of_its_own_is_not_claimed(first):
    assert first[1].manifest.contracts.validated_chains == (ETHEREUM,)


def test_a_losing_contract_model_is_not_published(job, first, monkeypatch, tmp_path):
    train_again(monkeypatch, upside_down(first[1]))

    result, published = run(job, first[1], tmp_path)

    assert (result.outcome, published) == (RetrainingOutcome.REJECTED, None)
    assert "Tokens (unchanged): token ROC-AUC is" in result.reason


@pytest.mark.parametrize(
    ("wallets", "tokens"),
    [
        (RetrainingOutcome.PUBLISHED, RetrainingOutcome.PUBLISHED),
        (RetrainingOutcome.PUBLISHED, RetrainingOutcome.REJECTED),
        (RetrainingOutcome.REJECTED, RetrainingOutcome.PUBLISHED),
        (RetrainingOutcome.FAILED, RetrainingOutcome.PUBLISHED),
    ],
)
def test_only_the_kinds_that_won_are_replaced(first, monkeypatch, tmp_path, wallets, tokens):
    new = first[1]
    current = upside_down(new)

    def retrain_wallets(*_):
        if wallets is RetrainingOutcome.FAILED:
            raise InputError("no activity")
        return ModelResult(wallets, "", changed(current, threshold=0.123), {gate.ROC_AUC: (0, 1)})

    monkeypatch.setattr(retraining, "retrain_wallets", retrain_wallets)
    monkeypatch.setattr(retraining, "retrain_tokens", lambda *_: ModelResult(tokens, "", new))

    result, published = run(a_job(tmp_path, {}), current, tmp_path)

    assert result.outcome is RetrainingOutcome.PUBLISHED
    assert (published.manifest.threshold == 0.123) == (wallets is RetrainingOutcome.PUBLISHED)
    expected = new if tokens is RetrainingOutcome.PUBLISHED else current
    assert published.manifest.contracts == expected.manifest.contracts


def test_with_too_few_labels_it_waits_and_says_what_is_lacking(job, fixed_bundle, tmp_path):
    result, published = run(replace(job, labels={}), fixed_bundle, tmp_path)

    assert (result.outcome, result.candidate, published) == (RetrainingOutcome.WAITING, None, None)
    assert "Tokens (unchanged): too few labelled ones have history: " in result.reason


def test_one_setting_gives_both_recipes_and_the_precision_is_inherited(first):
    current = replace(first[1].manifest.contracts, provenance={"recipe": {"precision": 0.6}})
    overrides = {"seed": 4, "tree_rounds": 3, "trees": 7}

    wallets, tokens = recipe_with(overrides), token_recipe_with(overrides, current)

    assert (wallets.seed, wallets.tree_rounds) == (4, 3)
    assert (tokens.seed, tokens.trees, tokens.precision) == (4, 7, 0.6)
    assert token_recipe_with({"precision": 0.9}, current).precision == 0.9
    for bad in ({"trees": 0}, {"dlg_steps": 9}, {"precision": 1.1}):
        with pytest.raises(InputError, match=r"trainer_recipe: .* cannot be"):
            recipe_with(bad)
