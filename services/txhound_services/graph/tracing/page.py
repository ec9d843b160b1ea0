from txhound_services.graph.trace_output import render_page as render_page
