import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from rich.progress import Progress

from tests.chains import DAY, a_chain, address, decoded
from tests.library.sources.exports import a_transaction, write
from tests.library.wallets.running import a_stage
from tests.pipelines import a_pipeline
from tests.training.examples import examples_about
from txhound.chain.columns import addresses_of
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.wallets.features import NEIGHBOURS_TOPIC, WALLET_FEATURES, feature_matrix
from txhound_training.datasets.examples import (
    NEWEST_BOOST,
    example_weights,
    focused,
)
from txhound_training.datasets.folders import PARTS, part_of, read_folders, read_labels
from txhound_training.datasets.replay import View, replay_folders
from txhound_training.recipe import Recipe

A, B = "0x" + "ab" * 20, "0x" + "cd" * 20


@pytest.mark.parametrize(
    "text",
    [
        f"address,label\n{A},fraud\n{B},benign\n",
        f'\ufeffList\r\n\r\nNote;Label;Address\r\nx;FRAUD;{A.upper()}\r\n;;\r\n"a;b";Benign ;"{B}"',
        f"address\tlabel\n{A}\tfraud\naddress\tlabel\n{A}\tfraud\n{B}\tbenign\n",
    ],
    ids=["clean", "from a spreadsheet", "two files joined"],
)
def test_labels_are_read_however_they_were_saved(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())

    assert read_labels(tmp_path / "labels.csv") == {b"\xab" * 20: True, b"\xcd" * 20: False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"address,label\n{A},1\n", "row 2: the label '1' is not fraud or benign"),
        (f"title\naddress,label\n\n{A[:-1]},fraud\n", "row 4: .* is not an address"),
        (f"address,label\n{A},fraud\n{A},benign\n", "row 3: .* both fraud and benign"),
        (f"address,label\n{A}", "row 2: the label ''"),
        (f"wallet,class\n{A},fraud\n", "no header"),
        ("address,label\n", "no labels"),
    ],
)
def test_bad_labels_are_refused_with_row_and_cause(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)

    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "labels.csv")


def test_disputed_wallets_and_folders_without_transactions_are_left_out_and_noted(
    simulated_folder, tmp_path
):
    for name, label in (("one", "fraud"), ("two", "benign"), ("tokens", "benign")):
        shutil.copytree(simulated_folder, tmp_path / name)
        (tmp_path / name / "labels.csv").write_text(f"address,label\n{A},{label}\n{B},fraud\n")
    (tmp_path / "tokens" / "transactions.parquet").unlink()
    notes = []

    folders = read_folders([tmp_path], ETHEREUM, skip_bad_rows=False, note=notes.append)

    assert {f.name: f.labels for f in folders} == {n: {b"\xcd" * 20: True} for n in ("one", "two")}
    assert [note.split(":")[0].split(" that")[0] for note in notes if "left out" in note] == [
        "left out tokens",
        "left out 1 wallets",
    ]


@pytest.mark.parametrize("given", ["xblock", "."])
def test_a_folder_per_class_labels_the_wallets_that_its_files_are_named_after(tmp_path, given):
    wallets = {
        "Phishing first-order nodes": [A, "0x" + "11" * 20],
        "Non-phishing first-order nodes": [B.replace("cd", "CD"), "0x" + "11" * 20],
        "Phishing second-order nodes": ["0x" + "22" * 20],
    }
    for name, addresses in wallets.items():
        for wallet in addresses:
            row = a_transaction(int(wallet, 16), to_address=wallet)
            write(tmp_path / "xblock" / name / f"{wallet}.csv", [row])
    notes = []

    (folder,) = read_folders([tmp_path / given], ETHEREUM, skip_bad_rows=False, note=notes.append)

    assert folder.labels == {b"\xab" * 20: True, b"\xcd" * 20: False}
    assert (folder.name, len(folder.records.transactions)) == ("xblock", 4)
    assert "left out 1 wallets" in notes[0]


def test_the_split_is_even_and_never_changes():
    sizes = Counter(part_of(address(number)) for number in range(10_000))

    assert all(1850 < sizes[part] < 2150 for part in PARTS)
    assert [part_of(address(number)) for number in range(12)] == [
        1,
        1,
        0,
        4,
        3,
        2,
        4,
        2,
        2,
        4,
        2,
        4,
    ]


@pytest.mark.slow
def test_examples_are_the_very_features_that_production_scores(bundle, folders):
    """Those of neighbours differ, as each part is replayed without the others' histories."""
    folder = folders[0]
    names = [name for name, it in WALLET_FEATURES.items() if it.topic != NEIGHBOURS_TOPIC]
    with a_pipeline(bundle).features.start(folder.records) as run:
        milestones = run.due.wallets
    scored = zip(addresses_of(milestones), feature_matrix(milestones, names), strict=True)

    examples = replay_folders([folder], ETHEREUM, PARTS, names, Progress(disable=True)).examples

    taught = examples.take(~examples.about["is_last"])
    pairs = zip(taught.about["address"].tolist(), taught.inputs.features, strict=True)
    assert Counter((a, x.tobytes()) for a, x in pairs) == Counter(
        (a, x.tobytes()) for a, x in scored
    )
    assert examples.about["is_last"].sum() == len(folder.labels)


def test_classes_weigh_the_same_and_a_busy_wallet_no_more_than_a_quiet_one(folders):
    examples = replay_folders(
        folders[:1], ETHEREUM, PARTS, ["age"], Progress(disable=True)
    ).examples

    weights = example_weights(examples)

    fraud = examples.is_fraud
    assert weights[fraud].sum() == pytest.approx(weights[~fraud].sum())
    per_wallet = np.bincount(examples.wallet_numbers(), weights)[examples.wallet_numbers()]
    assert per_wallet[fraud] == pytest.approx(per_wallet[fraud][0])


@pytest.mark.parametrize(("newest_wallets", "ratio"), [(1, NEWEST_BOOST / 256**0.75), (81, 1)])
def test_the_newest_folder_is_weighed_up_but_not_past_half(newest_wallets, ratio):
    rows = [
        (address(f"{folder} {label} {n}"), folder, 1, label, 5, 9, True)
        for folder, wallets in enumerate([256, newest_wallets])
        for label in (0, 1)
        for n in range(wallets)
    ]
    examples = examples_about(rows)

    older, newest = np.bincount(examples.about["folder"], example_weights(examples, 1))

    assert newest / older == pytest.approx(ratio)


def test_a_wallets_weight_goes_to_the_milestone_where_it_could_soonest_alert():
    moments = [("ann", 0.1, False), ("ann", 2, False), ("ann", 3, False), ("ann", 3, True)]
    moments += [("bob", 0.1, False), ("bob", 0.2, False)]
    rows = [(address(name), 0, 1, 1, 5, paid, last) for name, paid, last in moments]
    logits = np.array([9.0, 5, -5, 0, 1, 1])

    weights = focused(
        examples_about(rows),
        np.ones(6),
        logits,
        Recipe(least_received=1, least_payment=0),
    )

    assert weights == pytest.approx([0, 3, 0, 1, 1, 1], abs=1e-3)


def test_joined_midway_a_wallet_keeps_an_unbroken_end_of_its_history():
    chain, wallets = a_chain().pay("bystander", "other", 1), [address(n) for n in range(30)]
    for day in range(20):
        for number in range(30):
            chain.pay(f"payer {day}", number, day + 1)
        chain.later(DAY)
    stage = a_stage(max_addresses=1000)

    stage.process(decoded(View.MIDWAY.of(chain.records(), wallets, ETHEREUM)))

    incoming = np.concatenate([stage.lookup(wallet) for wallet in wallets])["incoming"]
    assert 4 <= incoming["count"].min() < 8 < 12 < incoming["count"].max() <= 16
    assert (incoming["first_amount"] == 21 - incoming["count"]).all()
    assert (incoming["last_amount"] == 20).all()
    assert len(stage.lookup(address("bystander"))) == 1


def test_masked_columns_leave_the_payments_and_nothing_that_a_source_may_lack(folders):
    masked = replace(folders[0], records=View.MASKED.of(folders[0].records, [], ETHEREUM))

    assert (len(folders[0].extras), masked.extras) == (3, set())
    assert masked.records.transactions["nonce"].null_count == len(folders[0].records.transactions)
    assert masked.records.transactions["value"] == folders[0].records.transactions["value"]
