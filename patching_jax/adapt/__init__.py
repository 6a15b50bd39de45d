"""ADAPT and the tracker: linear classifiers that forecast their boundary.

A boundary is one vector `[p]`: the weights, then the intercept. Rows `[n, p]` end in a one, so
`rows @ boundary` is the score. Two classes are the signs -1 and +1, and 0 marks padding. Matrices
are multiplied at the highest precision, because a GPU's TF32 is too coarse for covariances.
"""
