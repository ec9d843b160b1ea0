"""What stages remember: one interface, its tables, maps and logs, and their snapshots."""
