"""The GPU that an interpreted program is told it has.

It is an Ampere card, so libraries choose their portable Triton kernels and not those for one newer architecture.
"""

NAME = "NVIDIA A100 (interpreted)"
CAPABILITY = (8, 0)
CUDA_VERSION = "12.8"
# Far fewer than a real card has, since libraries launch a program for each, and programs run one at a time.
MULTIPROCESSORS = 8
WARP_SIZE = 32
MEMORY = 40 * 2**30
SHARED_MEMORY = 166_912
REGISTERS = 65_536
