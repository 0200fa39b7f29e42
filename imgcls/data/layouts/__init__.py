"""Working out what a folder or a label file is. `manifest` is the way in."""
