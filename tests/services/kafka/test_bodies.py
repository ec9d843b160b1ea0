from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.library.tokens.tokens import contents_of, eager_for_tokens
from tests.pipelines import a_pipeline, features_of
from txhound.alerts.inputs import RuleOutput
from txhound.chain.columns import addresses_of, concatenate_records
from txhound.models.manifest import Pin
from txhound.simulator.chain import simulate
from txhound.tokens.captures import TokenCaptures
from txhound.wallets.layout import WALLET
from txhound_services.features.service import batches
from txhound_services.kafka.bodies import (
    decode_features,
    decode_scores,
    encode_features,
    encode_scores,
)
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.schedule import BundleSchedule, BundleSwitch
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES
from txhound_services.scorer.bundles import LoadedBundle


@pytest.fixture(scope="module")
def due(bundle):
    records, pipeline = (
        simulate(users=150, days=10, rugs=8, honest_tokens=8).records,
        a_pipeline(bundle),
    )
    return replace(features_of(pipeline, records), rules=RuleOutput())


def judged(bundle, due):
    return LoadedBundle(Pin.of(bundle.manifest), bundle.manifest, a_pipeline(bundle).scorer).score(
        [due]
    )[0]


@pytest.mark.slow
def test_batches_fit_a_message_keep_the_order_of_blocks_and_end_at_a_switch(due):
    block = int(np.median(due.tokens.blocks))
    schedule = BundleSchedule(
        (BundleSwitch(0, Pin("old")), BundleSwitch(block, Pin("new"))), "old", False
    )

    cut = [
        (switch.bundle.version, encode_features(part)) for switch, part in batches(due, schedule)
    ]

    parts = [decode_features(body) for _, body in cut]
    spans = [np.r_[part.wallets["last_block"], part.tokens.blocks] for part in parts]
    assert len(parts) > 3
    assert max(len(body) for _, body in cut) <= MAX_MESSAGE_BYTES
    assert all(a.max() <= b.min() for a, b in pairwise(spans))
    for (version, _), span in zip(cut, spans, strict=True):
        assert ((span >= block) == (version == "new")).all()
    assert addresses_of(
        concatenate_records((part.wallets for part in parts), WALLET)
    ) == addresses_of(due.wallets)
    assert contents_of(TokenCaptures.joined(p.tokens for p in parts)) == contents_of(due.tokens)


def test_scores_carry_every_token_with_its_links_and_the_flagged_ones_whole(bundle, due):
    sent = judged(eager_for_tokens(bundle), due).scored

    read = decode_scores(encode_scores(sent))

    flagged = due.tokens.take(due.tokens.can_alert())
    assert read.token_scores["address"].tolist() == due.tokens.addresses
    assert np.array_equal(read.token_scores["related"]["shared"] > 0, due.tokens.related >= 0)
    assert 0 < len(flagged) < len(due.tokens)
    assert contents_of(read.flagged_tokens.captured) == contents_of(flagged)
    assert np.array_equal(read.flagged_tokens.attention, sent.flagged_tokens.attention)
    assert list(read.flagged_tokens.scores.by_model) == ["token_trees", "dlg_gnn"]


def test_a_bundle_without_a_contract_model_flags_no_token_and_can_be_compared(
    bundle, fixed_bundle, due
):
    old, new = judged(fixed_bundle, due), judged(eager_for_tokens(bundle), due)

    assert len(decode_scores(encode_scores(old.scored)).token_scores) == 0
    assert old.flags.shape == new.flags.shape == old.scores.shape
    assert new.flags[len(due.wallets) :].any()
    assert not old.flags[len(due.wallets) :].any()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tokens: tokens.captures["graph"].fill(10**6),
        lambda tokens: tokens.captures["links"]["graph"].fill(-2),
        lambda tokens: tokens.graphs["holder_count"].fill(0),
        lambda tokens: tokens.graphs["edges"]["target"].fill(40),
    ],
)
def test_tokens_that_point_outside_their_batch_are_a_bad_message(due, spoil):
    tokens = TokenCaptures.joined([due.tokens.take(slice(3))])
    spoil(tokens)

    with pytest.raises(BadMessageError, match="graphs or holders that it lacks"):
        decode_features(encode_features(replace(due, tokens=tokens)))
