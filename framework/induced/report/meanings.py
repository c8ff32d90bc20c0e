"""Why each finding matters and when it does not, in short. docs/findings.md has the long form."""

_SIGNAL = (
    "Signals that differ 100-fold need more than one learning rate. A pretrained body may have "
    "learnt such scales: leave it out with only=."
)
_GRADIENT = (
    "Early and late layers will take steps of very different sizes. Just past the limit, Adam may "
    "even that out."
)
MEANINGS = {
    "not_finite": "One step of training spreads it to every weight.",
    "uninitialised": "Such values differ from run to run. If you load a checkpoint over them, "
    "diagnose the loaded model.",
    "no_targets": "One such batch puts NaN into the loss.",
    "no_gradient": "If it is meant to stay fixed, freeze it or leave it out of only=.",
    "symmetric": "The layer stays as narrow as its number of different neurons.",
    "dead": "Nothing before that layer reaches the output. Check too that the batch is like "
    "your data.",
    "input_scale": "The usual cause is features in their raw units. A small embedding may still "
    "train well with Adam.",
    "vanishing": _SIGNAL,
    "exploding": _SIGNAL,
    "vanishing_gradients": _GRADIENT,
    "exploding_gradients": _GRADIENT,
    "chaotic": "Close inputs get unrelated outputs, so the model cannot generalise between them. "
    "That may be what you want, if it must fit very fine detail.",
    "ordered": "The output hardly depends on the input. Usually biases drown a fading signal.",
    "saturated": "It is no fault in pretrained layers, or in gates that are meant to start shut.",
    "overconfident": "The first gradients will be very large. A trained classifier that was given "
    "no y gets this finding wrongly.",
    "too_narrow": "One start will be unlike the next. It matters less if you check each start.",
    "unseen": "To call it ok would be a guess.",
    "slow": "Another start would need far fewer steps. Ignore it if you can afford them.",
    "unreliable": "Ignore it if another finding already tells you what to change.",
}
