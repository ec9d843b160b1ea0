from txhound.sources.nodes.cursor import ChainCursor as ChainCursor
