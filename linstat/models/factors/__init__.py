"""Factor analysis, and the reliability of a scale."""
