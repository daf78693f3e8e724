"""Using a model: exact top-N, filters, batch jobs, explanations, predictions and exports."""
