"""Ids for runs."""

import os


def generate_id(length: int = 8) -> str:
    return os.urandom(length).hex()[:length]
