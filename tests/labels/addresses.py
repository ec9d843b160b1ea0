"""Invented addresses, in the order in which labels are listed."""

A, B, C, D = (f"0x{digits * 20}" for digits in ("1a", "2b", "3c", "4d"))
BITCOIN = "1InventedBitcoinAddress00000000001"
