"""The running stream, and what gives it orders or follows it."""
