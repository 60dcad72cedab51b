"""One module per subcommand, each with a `command`.

`oddsmith --help` imports them all, so each imports what is heavy inside its function.
"""
