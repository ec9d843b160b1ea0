"""Bundles: trained models, and all that is needed to run and explain them."""
