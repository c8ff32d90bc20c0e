"""The lines that draw a Flax model from a built network's prior."""

_LINES = """\
# Flax. Affine map i takes these as keywords: nnx.Linear(n_in, n_out, rngs=rngs, **inits[i])
import jax
normal = jax.nn.initializers.normal
{kernel}
inits = [dict(kernel_init=kernel_init(i), bias_init={bias}(b)) for i, b in enumerate(bias_stds)]"""
_BIAS = {False: "normal", True: "jax.nn.initializers.constant"}
_GAUSSIAN = """\
def kernel_init(i):
    return normal(weight_stds[i])"""
_OTHER = """\
def kernel_init(i):
    def draw(seed):
        drawn = weight_stds[i] * laws[i](np.random.default_rng(int(seed)), *shapes[i])
        return drawn.T.astype(np.float32)
    def init(key, shape, dtype=float):
        result, seed = jax.ShapeDtypeStruct(shapes[i][::-1], np.float32), jax.random.bits(key)
        drawn = jax.pure_callback(draw, result, seed, vmap_method="sequential")
        return drawn.reshape(shape).astype(dtype)
    return init"""


def prior_code(has_laws: bool, has_constant_bias: bool) -> str:
    return _LINES.format(kernel=_OTHER if has_laws else _GAUSSIAN, bias=_BIAS[has_constant_bias])
