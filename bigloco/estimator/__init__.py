"""A scikit-learn-style estimator. It follows that library's protocol without needing it."""
