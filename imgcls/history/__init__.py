"""What a run knows of its photos, and what its user has said of them since."""
