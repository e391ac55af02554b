"""Pickles in checkpoints of format 1 name `Level` by this module."""

from caboose._shared.records import Level

__all__ = ["Level"]
