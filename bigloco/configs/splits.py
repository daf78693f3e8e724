"""The choices of `evaluate`."""

SPLITS = ("users", "time", "history", "ratings", "items")
#: The numbers of known purchases that --split history tests.
LENGTHS = (0, 1, 2, 3, 5, 10)
#: The baseline of --split items. It is never fitted, so it is not among the methods.
CONTENT_PROFILE = "content-profile"
