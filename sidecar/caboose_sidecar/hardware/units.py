"""Bytes in the units that tags end in."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
