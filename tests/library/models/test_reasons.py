import numpy as np
import pytest

from tests.chains import a_phishing_chain, address
from tests.library.wallets.running import after
from txhound.models.reasons import Forest, WalletExplainer, in_words
from txhound.wallets.features import WALLET_FEATURES, Unit


@pytest.mark.parametrize(
    ("value", "unit", "words"),
    [
        (1234.4, Unit.COUNT, "1,234"),
        (24, Unit.PEERS, "24"),
        (61.7, Unit.PEERS, "about 62"),
        (0.987, Unit.SHARE, "99%"),
        (12.345, Unit.COINS, "12.3 ETH"),
        (3.0, Unit.FACTOR, "3"),
        (1, Unit.SECONDS, "1 second"),
        (5400, Unit.SECONDS, "90 minutes"),
        (3 * 86_400, Unit.SECONDS, "3 days"),
    ],
)
def test_values_are_worded_in_their_units(value, unit, words):
    assert in_words(value, unit, "ETH") == words


def test_every_feature_has_a_sentence_with_a_place_for_its_value():
    assert [
        name for name, feature in WALLET_FEATURES.items() if feature.wording.count("{}") != 1
    ] == []


def test_reasons_are_the_largest_positive_credits_one_to_a_topic(bundle, monkeypatch):
    credits = {
        "distinct_senders": 3,
        "new_sender_share": 2,
        "mean_sent": 2,
        "payments_in": 1,
        "age": -9,
    }
    row = [credits.get(name, 0.0) for name in bundle.manifest.feature_names]
    monkeypatch.setattr(Forest, "attributions", lambda *_: np.array([row]))
    wallet = after(a_phishing_chain(victims=9)).lookup(address("thief"))

    (reasons,) = WalletExplainer(bundle, "ETH").reasons(wallet)

    # It has paid nobody yet, so there is no mean payment to speak of.
    assert [reason.split(" (typical benign wallet: ")[0] for reason in reasons] == [
        "Different addresses that paid it: 9",
        "Payments received: 9",
    ]
