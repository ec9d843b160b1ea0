import pytest
from rich.progress import Progress

from tests.simulated_folders import write_folder
from txhound.chain.networks import ETHEREUM
from txhound.simulator.chain import simulate
from txhound_training.datasets.folders import read_folders
from txhound_training.recipe import Recipe

QUICK = Recipe(
    tree_rounds=25,
    gcn_steps=40,
    self_play_rounds=1,
    fraudster_steps=1,
    detector_steps=24_000,
    gan_steps=10,
)


def quick_bundle(folders, recipe=QUICK):
    # Imported here, so that the tests which train nothing do not load torch.
    from txhound_training.wallets.train import train

    return train(folders, ETHEREUM, recipe, Progress(disable=True), note=print)


@pytest.fixture(scope="session")
def labelled_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    for seed, name in enumerate(["first", "second"], start=11):
        (root / name).mkdir()
        write_folder(simulate(seed=seed, users=250, days=20, frauds=45), root / name)
    return root


@pytest.fixture(scope="session")
def folders(labelled_root):
    return read_folders([labelled_root], ETHEREUM, skip_bad_rows=False, note=print)


@pytest.fixture(scope="session")
def trained(folders):
    return quick_bundle(folders)
