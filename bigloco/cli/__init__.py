"""The command line: a thin layer on the Python API, and the only code that prints."""
