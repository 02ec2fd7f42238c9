"""Runs allocators side by side on the same work, and prints the results as tables."""
