"""Real sessions that meet a fault at a random moment. `bench.faults` runs them."""
