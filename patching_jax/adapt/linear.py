"""What the linear models share.

A boundary is one vector `[p]`: the weights, then the intercept. Rows `[n, p]` end in a one, so
`rows @ boundary` is the score. Two classes are the signs -1 and +1, and 0 marks padding.
"""

import jax

# A decorator that multiplies matrices in true float32: a GPU's TF32 is too coarse for covariances.
full_precision = jax.default_matmul_precision("highest")
