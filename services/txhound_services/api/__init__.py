"""The screening API and the web console. Both only read the stream, and never slow it."""
