"""The one model type that every method produces, and how it is stored."""
