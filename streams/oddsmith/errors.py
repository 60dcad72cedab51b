"""Errors that are the user's to mend."""


class UserError(Exception):
    """A mistake in settings, input or surroundings: printed as one message, with exit status 2.

    The message gives the offending value, where it was, and the way out.
    """
