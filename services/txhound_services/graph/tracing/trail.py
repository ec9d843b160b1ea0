from txhound_services.graph.trace import TraceRequest as TraceRequest
