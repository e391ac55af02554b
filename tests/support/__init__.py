"""What the tests share: real daemons and trainers, TensorBoard's readers, and a stand-in for NVML."""
