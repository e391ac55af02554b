"""The Caboose daemon and the `caboose` command. Nothing in this package is a public Python API."""
