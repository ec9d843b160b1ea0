"""Compares models of token contracts on labelled histories: `txhound evaluate` for contracts."""
