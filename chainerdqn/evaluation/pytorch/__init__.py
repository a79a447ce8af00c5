"""The built-in networks in PyTorch. Importing either module here needs the extra `torch`."""
