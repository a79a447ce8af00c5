"""Ape-X (Horgan et al. 2018) on Ray. Only `cluster`, `fleet` and `remote` import Ray."""
