from txhound_services.graph.trace import follow_funds as follow_funds
