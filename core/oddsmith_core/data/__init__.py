"""Settings, labels, feature keys and the arithmetic that every later layer shares."""
