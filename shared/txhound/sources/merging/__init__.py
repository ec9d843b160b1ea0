"""Merges what the files say into one history, the same for any order and split of the rows."""
