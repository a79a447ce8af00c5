"""Using a trained agent: in your own loop, for a score, or to watch it play."""
