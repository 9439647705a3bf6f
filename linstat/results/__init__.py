"""What every model and every fit have in common."""
