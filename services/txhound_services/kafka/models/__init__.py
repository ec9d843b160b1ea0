"""Which bundle scores which blocks: the models topic, and requests to change it."""
