"""Where work runs: files and object stores, memory budgets, threads, clusters and progress."""
