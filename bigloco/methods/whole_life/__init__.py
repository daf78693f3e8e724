"""The model of plain `fit`, which scores a user from sign-up through every purchase."""
