"""`make bench`: every speed figure, as a ratio within one run."""
