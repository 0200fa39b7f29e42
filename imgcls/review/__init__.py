"""`imgcls review`: a local page for checking labels and adding new ones."""
