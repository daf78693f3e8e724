"""One file for each method or close family, and what they share: training data, weights, tuning."""
