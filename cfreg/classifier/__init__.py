"""Wraps, loads, tests and trains classifiers.

Start with `Classifier` in `classifier.py`, which is the classifier as plugins see it. A user's
network is built by `user_code.py`, with `hub.py` and `weights.py`, and is tested by `probe.py` and
`readings.py`. Without one, `built_in.py` trains a network. This file imports no torch, since the
settings import it.
"""

NORMALIZATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "mnist": ((0.1307,), (0.3081,)),
    "0-255": ((0.0,), (1 / 255,)),
    "caffe": ((103.939 / 255, 116.779 / 255, 123.68 / 255), (1 / 255,) * 3),  # blue comes first
}
"""The means and deviations that `--normalize` knows by name, for pixels in [0, 1]."""
