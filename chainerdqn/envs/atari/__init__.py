"""Atari games on the emulator ALE: their protocols and their screens."""
