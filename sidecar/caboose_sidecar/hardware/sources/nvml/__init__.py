"""The child process that NVML is kept in. `sources/nvidia.py` is the daemon's side."""
