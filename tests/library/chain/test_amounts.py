import pytest

from txhound.chain.amounts import exact_coins, format_coins, format_wei


@pytest.mark.parametrize(
    ("coins", "text"),
    [
        (0.0, "0"),
        (1e-9, "<0.000001"),
        (0.00001234, "0.0000123"),
        (0.5, "0.5"),
        (12.0, "12"),
        (12.46, "12.5"),
        (99.99, "100"),
        (1234567.8, "1,234,568"),
        (2.5e40, "2.5e+40"),
    ],
)
def test_an_amount_is_shown_to_a_readable_precision(coins, text):
    assert format_coins(coins, "ETH") == f"{text} ETH"


def test_wei_are_shown_as_coins():
    assert format_wei(15 * 10**17, "BNB") == "1.5 BNB"


@pytest.mark.parametrize(
    ("value_wei", "text"), [(0, "0"), (1, "0.000000000000000001"), (100 * 10**18, "100")]
)
def test_an_exact_amount_drops_only_the_zeros_that_end_its_fraction(value_wei, text):
    assert exact_coins(value_wei) == text
