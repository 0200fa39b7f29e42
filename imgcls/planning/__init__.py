"""What to do next with the time left. Nothing here reads a clock, a file or Ray."""
