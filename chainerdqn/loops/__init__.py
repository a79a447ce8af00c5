"""When to act, to learn and to copy the target. Loops own all timing, and nothing else."""
