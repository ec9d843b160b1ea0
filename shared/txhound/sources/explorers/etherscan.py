from txhound.sources.etherscan import open_etherscan as open_etherscan
