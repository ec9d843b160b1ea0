"""A wallet's history from Etherscan's API."""
