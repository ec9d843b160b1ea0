"""Input too large for memory: the same merge, through temporary files. Start at `assembly`."""
