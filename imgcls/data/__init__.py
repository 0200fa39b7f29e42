"""From files to a checked, split set of photos, and from photos to pixels."""
