"""The kinds of media, one in each file: its record, and how a caller's array becomes that record.

Nothing here imports a framework. NumPy is imported only for a value that needs it.
"""
