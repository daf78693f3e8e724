"""A model's scores and exact top lists for blocks of users. It handles no files."""
