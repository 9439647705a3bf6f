"""From a formula and a frame to blocks of rows."""
