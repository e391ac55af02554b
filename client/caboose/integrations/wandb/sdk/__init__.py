"""The parts of `wandb.sdk` that scripts use."""

from caboose.integrations.wandb import _run as wandb_run
from caboose.integrations.wandb.sdk import lib

__all__ = ["lib", "wandb_run"]
