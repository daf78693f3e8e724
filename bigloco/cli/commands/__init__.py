"""One file for each command: its options, and its result as lines of text."""
