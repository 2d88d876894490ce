"""Everything that touches Triton's private parts. The modules import Triton, so import them only once it is loaded."""

# The first and the last release that the tests of this package have passed with.
OLDEST, NEWEST = (3, 4), (3, 9)
