"""The kinds of model that a search can try, one in each file."""
