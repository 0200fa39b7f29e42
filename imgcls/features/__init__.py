"""From pixels to a network's features, computed once for each photo."""
