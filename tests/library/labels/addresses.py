"""Invented addresses, in the order in which labels are listed."""

from txhound.labels.label import Label, LabelKind

A, B, C, D = (f"0x{digits * 20}" for digits in ("1a", "2b", "3c", "4d"))
BITCOIN = "1InventedBitcoinAddress00000000001"


def a_label(address, kind="fraud", source="a-list", **changes):
    times = {"recorded_at_ms": 1, "changed_at_ms": 1}
    return Label(
        address=address, source=source, kind=LabelKind(kind), **{"chain": None, **times, **changes}
    )
