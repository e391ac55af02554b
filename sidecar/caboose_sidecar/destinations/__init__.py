"""Other places for a log directory's records. The two names here are public; the modules are not."""

from caboose_sidecar.destinations.base import Alert, Destination

__all__ = ["Alert", "Destination"]
