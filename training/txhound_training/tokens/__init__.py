"""Models of token contracts: DLG-GNN, the trees beside it, and their evaluation."""
