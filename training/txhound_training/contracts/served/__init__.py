"""The contract model that a bundle holds, trained on what the stream itself would capture."""
