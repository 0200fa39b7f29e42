"""What workers run (the training loop, estimator fits, passes over shards) and where. No Ray."""
