"""Reads lists of addresses, in the layouts of their publishers. Start at `reading`."""
