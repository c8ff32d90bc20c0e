"""Errors, limits, array types, and checks of arguments and seeds."""
