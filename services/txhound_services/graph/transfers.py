from txhound_services.graph.blocks import transfers_in as transfers_in
