"""The importance network of a file or of the live window, and the forms in which it is shown."""
