"""Contracts' code, as the attack-contract model reads it. Nothing here ever runs it."""
