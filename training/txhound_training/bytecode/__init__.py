"""Trains the attack-contract model."""
