"""From features to log p̂(x|y): the per-class Gaussian KDE and its kernels."""
