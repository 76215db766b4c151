"""The sizes of real models. Kernels choose their vector, tiled and split paths by them."""

HIDDEN = (384, 896, 1280, 1536, 2048, 2560, 2880, 3072, 3584, 5120, 6144, 7168, 8192)
FEED_FORWARD = (11008, 12288, 14336, 16384, 18944, 28672)
VOCABULARIES = (32000, 50257, 128256)
LARGE_VOCABULARIES = (151936, 201088, 256000, 262144)
HEADS = (32, 40, 64, 80, 96, 112, 128, 192, 256)

MANY_ROWS = 66000
"""More than the second and third sizes of a CUDA grid can count."""
LONG_BATCH = 270000
"""More rows than 1,024 blocks of 256 threads cover, if each thread takes one."""
PAST_16_BITS = 2**16 + 1024
"""A width of whole tiles, whose last positions do not fit in 16 bits."""
