"""The phase diagram and depth scales of tanh. Writes phase_diagram.png.

After Schoenholz, Gilmer, Ganguli and Sohl-Dickstein, "Deep Information Propagation", 2017. At
cb = 0.05, the depth scale of the correlation diverges at cw = 1.76, where order turns to chaos.
"""

import matplotlib.pyplot as plt
import numpy as np

import induced

cw, cb = np.linspace(0.5, 4, 71), np.linspace(0.01, 0.3, 30)
found = induced.fixed_point("tanh", cw, cb[:, None])

figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
figure.colorbar(panels[0].pcolormesh(cw, cb, found.correlation), label="limit of the correlation")
panels[0].contour(cw, cb, found.chi_perp, [1], colors="red")
panels[0].set(title="Ordered left of the line, chaotic right", xlabel="cw", ylabel="cb")
for row in (0, 4, 14, 29):
    panels[1].plot(cw, found.depth_scale_variance[row], label=f"cb = {cb[row]:.2f}")
    panels[2].semilogy(cw, found.depth_scale_correlation[row])
panels[1].set(title="Depth scale of the variance", xlabel="cw", ylabel="layers")
panels[2].set(title="Depth scale of the correlation", xlabel="cw")
panels[1].legend()
figure.savefig("phase_diagram.png", dpi=90)

edge = np.interp(1, found.chi_perp[4], cw)
peak = cw[found.depth_scale_correlation[4].argmax()]
print(f"At cb = 0.05, chaos begins at cw = {edge:.3f}. The depth scale peaks at cw = {peak:.2f}.")
