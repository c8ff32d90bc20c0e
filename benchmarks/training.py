"""Does the advice train? `python benchmarks/training.py [activations] [starts] [peers]`.

The peers come with the extra `benchmark`.
"""

import sys

import _depth
import _peers

PARTS = {"activations": _depth.activations, "starts": _depth.starts, "peers": _peers.compare}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
