"""What lists, Chainabuse and analysts say of addresses. Nothing here reaches a model's score."""
