"""Samples the host, its GPUs and the trainers on their own clock. Start reading at `monitor`."""
