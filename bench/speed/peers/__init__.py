"""What a user could write instead. Each is a program of its own, and none imports oddsmith."""
