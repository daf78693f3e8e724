"""Users' tables: the one reader that every command goes through, and the one writer."""
