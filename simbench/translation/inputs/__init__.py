"""Reading a user's counts, sample sheet and gene sets."""
