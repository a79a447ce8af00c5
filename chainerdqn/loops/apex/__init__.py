"""Ape-X (Horgan et al. 2018) on Ray. Only `cluster` and `fleet` import Ray."""
