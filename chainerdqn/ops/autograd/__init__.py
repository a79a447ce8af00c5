"""Compiled layers in Chainer's computational graph: their nodes, their backward pass, and planned passes."""
