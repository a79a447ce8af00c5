"""The replay buffer beside its peers."""
