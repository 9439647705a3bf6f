"""What each plot shows, gathered in one pass over the rows."""
