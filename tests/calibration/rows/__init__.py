"""One file of rows for each subject."""
