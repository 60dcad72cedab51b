"""What a retrain publishes, and the one path from features to a probability."""
