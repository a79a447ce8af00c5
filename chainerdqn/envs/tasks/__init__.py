"""The tasks that come with chainerdqn: a small grid, and the goals of Montezuma's first room."""
