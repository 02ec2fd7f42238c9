"""NumPy's calls on small arrays, and programs that mostly make such calls."""
