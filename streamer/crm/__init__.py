"""The Cooperative Regression Model: the pool and its consensus. NumPy only, no I/O."""
