"""One file for each method or close family."""
