"""From journals to event files, exactly once. One thread owns everything in this package."""
