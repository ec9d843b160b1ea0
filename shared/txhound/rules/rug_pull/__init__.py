"""The rule `rug-pull`."""
