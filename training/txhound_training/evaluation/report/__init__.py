"""An evaluation's text, tables and figures, as Markdown or as one HTML page."""
