"""The parts of `wandb.sdk.lib` that scripts use."""

from caboose.integrations.wandb.sdk.lib import runid

__all__ = ["runid"]
