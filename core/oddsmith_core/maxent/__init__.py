"""Maximum-entropy models, fitted by sequential conditional generalized iterative scaling (Goodman 2002)."""
