"""Ape-X (Horgan et al. 2018) on Ray. Only `fleet` imports Ray."""
