"""Evaluates a bundle on wallets that it was not trained on, and writes the reports."""
