"""The API's store: findings, actions, labels and chain activity, in SQLite or PostgreSQL."""
