"""This folder is on the PYTHONPATH of old programs."""
