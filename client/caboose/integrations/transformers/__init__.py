"""For the transformers Trainer: `Trainer(..., callbacks=[CabooseCallback()])`."""

from caboose.integrations.transformers._callback import CabooseCallback

__all__ = ["CabooseCallback"]
