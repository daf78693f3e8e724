"""Methods that score a user from their likes."""
