"""Whether the traffic that a model scores still looks as it did."""
