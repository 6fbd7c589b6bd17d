"""Reading, comparing, restoring, tidying and dropping datasets, and their quarantines."""
