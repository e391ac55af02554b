class Refusal(Exception):
    """A command cannot do what it was asked. Its user gets this as one line, with no traceback."""


class BadQuestion(Refusal, ValueError):
    """A glob, a filter or another part of a question cannot be understood, or is past a limit."""
