class Refusal(Exception):
    """A command cannot do what it was asked. Its user gets this as one line, with no traceback."""
