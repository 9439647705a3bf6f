"""From frames to tables and figures."""
