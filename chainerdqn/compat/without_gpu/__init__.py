"""This folder is on the import path of old programs when no GPU is usable."""
