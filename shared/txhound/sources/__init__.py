"""Reads files and nodes' replies into chain records. Start at `history.read_history`."""
