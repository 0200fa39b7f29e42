"""The one training loop. Nothing here imports Ray."""
