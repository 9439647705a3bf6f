"""From the text of a formula to the variables and terms of a design."""
