"""Groups of settings, each of which builds its own part of a run. Recipes are composed of them."""
