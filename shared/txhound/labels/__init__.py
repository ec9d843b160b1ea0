"""Labels on addresses, from lists, Chainabuse and analysts. No label affects a model's score."""
