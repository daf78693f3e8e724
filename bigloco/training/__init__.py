"""What every method is fitted from: training data, weights, the basis and tuning."""
