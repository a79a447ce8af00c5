"""Compiled modules, built from the sources in ext/."""
