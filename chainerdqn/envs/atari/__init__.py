"""Atari games on the emulator ALE: their protocols, their screens, and the goals of Montezuma's first room."""
