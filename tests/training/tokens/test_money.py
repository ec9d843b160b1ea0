import pytest

from tests.chains import a_chain, address
from tests.library.tokens.test_money import a_funded_launch, pulled
from txhound.chain.networks import ETHEREUM
from txhound.tokens.features import Roles, token_values
from txhound_training.datasets.folders import LabelledFolder, token_folders
from txhound_training.tokens.train import TokenExamples

LABELS = {address("rug"): True, address("fair"): False}


def examples_of(*chains):
    history = a_funded_launch(
        chain=pulled(a_funded_launch(chain=a_chain(), token="rug"), token="rug"), token="fair"
    )
    every = [LabelledFolder("tokens", history.records(), LABELS)]
    folders = [token_folders(every, print, chain)[0] for chain in chains]
    return TokenExamples.of(
        [it.transfers for it in folders], LABELS, [it.payments for it in folders]
    )


def test_training_sees_the_money_that_a_stream_sees():
    examples = examples_of(ETHEREUM)

    roles = Roles(examples.replayed.latest().captured.tokens)
    assert "pool_money_left" in examples.names
    assert token_values(roles, ["pool_money_left"])[:, 0] == pytest.approx([0.1, 1] * 2)


def test_money_is_left_out_unless_every_folder_has_it():
    assert "pool_money_left" not in examples_of(ETHEREUM, None).names
