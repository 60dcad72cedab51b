"""Where probabilities are wrong (`slices`), and whether one set of them beats another (`comparison`)."""
