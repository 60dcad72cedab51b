"""The HTTP endpoints. None changes any state."""
