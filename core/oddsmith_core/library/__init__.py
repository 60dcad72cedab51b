"""The classes that `oddsmith_core` offers to other programs, over the kernels that the service runs.

Nothing in the service imports this package.
"""
