"""What we are measured against: the same networks in PyTorch, and a plain Chainer program."""
