"""Updates, actions and whole training loops beside their peers."""
