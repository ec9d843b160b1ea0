"""Compares models of tokens on labelled histories, for `txhound evaluate` on tokens."""
