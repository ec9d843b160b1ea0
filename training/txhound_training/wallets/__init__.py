"""Fits and exports the wallet models."""
