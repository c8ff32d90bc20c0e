"""The first answer on a small PyTorch model, beside the import of PyTorch. Name rows to run some.

Each is timed in a new process, from `import induced` to the printed result. Medians of five.
"""

import json
import statistics

from _process import run_python
from _timing import chosen

SCRIPT = """
import json, sys, time
started = time.perf_counter()
import torch
peer = time.perf_counter() - started
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
x, y = torch.randn(64, 8), torch.arange(64) % 3
if "step" in sys.argv[1]:
    step = {"loss": nn.CrossEntropyLoss(), "optimizer": torch.optim.Adam(model.parameters())}
started = time.perf_counter()
import induced
str(eval(sys.argv[1]))
print(json.dumps([time.perf_counter() - started, peer, "jax" in sys.modules]))
"""
ROWS = {
    "diagnose": "induced.diagnose(model, x, y)",
    "step": "induced.diagnose(model, x, y, **step)",
    "healthy": "induced.testing.assert_healthy(model, x, y)",
    "tune": "induced.tune(model, 100 * x, y, progress=False)",
    "rate": "induced.learning_rate(model, x, y, **step)",
}


if __name__ == "__main__":
    for name in chosen(ROWS):
        runs = [json.loads(run_python(".", "-c", SCRIPT, ROWS[name]).printed) for _ in range(5)]
        own, peer, has_jax = map(statistics.median, zip(*runs))
        print(
            f"{name:9s}{own:5.2f} s, import torch {peer:4.2f} s, ratio {own / peer:4.2f}, "
            f"JAX is {'' if has_jax else 'not '}imported",
            flush=True,
        )
