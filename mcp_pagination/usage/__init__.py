"""Usage counts, and the log of the calls that may write."""
