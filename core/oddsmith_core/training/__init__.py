"""The trainer: the window, the learner and the gate."""
