"""Using a stored model on real users: their rows, batch jobs, and the loaded model."""
