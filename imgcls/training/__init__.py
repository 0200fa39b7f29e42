"""The one training loop, estimator fits, and their layout on machines. Nothing here imports Ray."""
