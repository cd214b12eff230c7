"""Where sound comes from, and whether it is speech."""
