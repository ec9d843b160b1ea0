"""Fits and exports the token model: DLG-GNN, and the trees that it is stacked with."""
