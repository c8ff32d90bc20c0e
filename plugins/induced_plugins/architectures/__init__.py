"""The architectures that ship with `induced`, and the layers that they share."""
