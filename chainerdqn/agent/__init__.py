"""Acting and learning, kept apart: neither knows the replay buffer or when its turn comes."""
