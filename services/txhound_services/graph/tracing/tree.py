from txhound_services.graph.trace_output import tree_lines as tree_lines
