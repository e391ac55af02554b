"""The Caboose daemon and the `caboose` command.

Its only public Python API is `Destination` and `Alert` in `caboose_sidecar.destinations`.
"""
