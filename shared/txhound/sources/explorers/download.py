from txhound.sources.etherscan import download_history as download_history
