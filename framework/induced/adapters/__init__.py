"""A user's own model or module, in the place of a Network."""
