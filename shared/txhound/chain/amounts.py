from decimal import Decimal

from txhound.chain.networks import WEI_PER_COIN

_SMALLEST_SHOWN = 1e-6
# More than any supported chain has issued, though a failed transaction can claim it.
_LARGEST_IN_FULL = 1e12


def format_coins(coins: float, symbol: str) -> str:
    """Format three significant digits, or all the whole coins: "0.0512 ETH", "1,234 ETH"."""
    if 0 < coins < _SMALLEST_SHOWN:
        number = f"<{_SMALLEST_SHOWN:f}"
    elif coins >= _LARGEST_IN_FULL:
        number = f"{coins:.3g}"
    elif coins >= 100:
        number = f"{coins:,.0f}"
    else:
        number = decimal_coins(coins, digits=3)
    return f"{number} {symbol}"


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.0f}" if dollars >= 100 else f"${dollars:.2f}"


def format_wei(value_wei: int, symbol: str) -> str:
    return format_coins(value_wei / WEI_PER_COIN, symbol)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def decimal_coins(coins: float, digits: int) -> str:
    """Format an approximate amount to so many significant digits, never with an exponent."""
    return format(Decimal(f"{coins:.{digits}g}"), "f")


def exact_coins(value_wei: int) -> str:
    """Format wei as coins with every digit kept, such as "1.500000000000000001"."""
    whole, fraction = divmod(value_wei, WEI_PER_COIN)
    return f"{whole}.{fraction:018}".rstrip("0").rstrip(".")
