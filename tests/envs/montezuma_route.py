"""Actions and how many steps to hold them: to the key and out by the right door, with no life lost."""

# fmt: off
ROUTE = [
    ("DOWN", 12), ("RIGHT", 12), ("RIGHTFIRE", 2), ("NOOP", 4), ("RIGHTFIRE", 4), ("NOOP", 4), ("RIGHT", 1),
    ("DOWN", 12), ("LEFTFIRE", 7), ("LEFT", 4), ("LEFTFIRE", 14), ("LEFT", 4), ("UP", 9), ("LEFTFIRE", 7),
    ("RIGHT", 4), ("LEFT", 1), ("DOWN", 8), ("LEFT", 1), ("RIGHTFIRE", 7), ("RIGHT", 4), ("RIGHTFIRE", 14),
    ("RIGHT", 4), ("UP", 9), ("LEFTFIRE", 7), ("UP", 1), ("LEFTFIRE", 7), ("UP", 9), ("RIGHT", 1), ("RIGHTFIRE", 14),
]
