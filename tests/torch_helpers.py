"""A PyTorch module for tests that need a forward pass of their own."""

from torch import nn


class Custom(nn.Module):
    """Its forward is a function of the module and the inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.fn = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.fn(self, x)
