"""Users' tables into a store."""
