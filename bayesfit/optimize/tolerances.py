"""Thresholds that several algorithms share. Changes and falls are in log density."""

TINY = 1e-300  # keeps a divisor from zero, and changes nothing else
ROUNDING = 1e-12  # a few thousand times a float's precision, as long sums and factorizations lose
TIE = 1e-6  # two values of one peak, reached by different paths, agree to this
CONVERGED = 1e-5  # a squared Newton decrement, at which the peak is 0.003 standard errors away
REAL_CHANGE = 1e-3  # anything less may be a search's own error, or rounding on a plateau
CLEAR_FALL = 0.05  # a third of a standard error from a peak: off its top, but still beside it
NEGLIGIBLE_FALL = 12.0  # a peak that much lower is under 1e-5 of the best
FAR_LOG = 12.0  # a move in a logarithm, a factor of 160,000, that leaves every reasonable scale
FLAT_LOG_MOVE = 0.1  # a logarithm that moves this much along a flat direction is part of it
NEGLIGIBLE_PART = 1e-6  # relative; a computed direction, slope or minimum is no more exact
