"""Tracks what each wallet has done, block by block, and computes its features for the models."""
