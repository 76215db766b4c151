"""ATen's ops, by name, sorted by how they round. Any other op is decomposed into these."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CHOICES = _names("topk sort argmax argmin max min kthvalue median cummax cummin")
"""They give positions, which jump when two elements change places."""

COMPARISONS = _names("lt le gt ge")

WHOLE_NUMBERS = _names("round floor ceil trunc sign")

JUMPS = (
    CHOICES
    | COMPARISONS
    | WHOLE_NUMBERS
    | _names("""
        eq ne signbit remainder fmod searchsorted bucketize nonzero frexp
        max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    """)
)
"""On floats, the least change of an operand can change their result by much."""

LOOKUPS = _names("embedding index _unsafe_index index_select gather")

OVERWRITES = _names("index_put _index_put_impl _unsafe_index_put index_copy")
"""With a repeated index their result is unspecified, unless they accumulate."""

FIRST_UNREAD = OVERWRITES | _names("""
    copy fill zero scatter empty_like zeros_like ones_like full_like new_empty new_zeros new_ones
    new_full
""")
"""They write to their first operand, or take only its shape."""

SELECTIONS = OVERWRITES | _names("""
    nonzero index masked_select masked_scatter bincount repeat_interleave _unique2
    unique_consecutive
""")
"""The values of their integers or bools may decide a shape."""

INDEXING = LOOKUPS | OVERWRITES | _names("scatter scatter_add scatter_reduce index_add")

EXACT = (
    (JUMPS - _names("remainder fmod"))
    | LOOKUPS
    | _names("""
        neg abs relu where clamp clamp_min clamp_max maximum minimum fmax fmin amax amin copysign
        masked_fill isnan isinf isfinite any all logical_and logical_or logical_not logical_xor
        bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift
        clone _unsafe_view cat flip repeat constant_pad_nd reflection_pad1d reflection_pad2d
        reflection_pad3d replication_pad1d replication_pad2d replication_pad3d tril triu
        slice_scatter select_scatter diagonal_scatter as_strided_scatter scatter masked_scatter
        index_copy masked_select upsample_nearest1d upsample_nearest2d upsample_nearest3d
        empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like
        new_zeros ones ones_like new_ones full full_like new_full fill zero scalar_tensor iota
        lift_fresh_copy complex conj_physical _local_scalar_dense _assert_async nextafter
        squeeze unsqueeze transpose t resize bincount repeat_interleave _unique2 equal
    """)
)
"""They select, move or make values, and round nothing. So does every view."""

CASTS = _names("_to_copy copy convert_element_type")

ADDITIONS = _names("add sub rsub")

ARITHMETIC = ADDITIONS | _names("mul div sqrt reciprocal remainder fmod arange linspace")
"""They round once."""

EXPONENTIALS = _names("exp exp2 expm1 sigmoid sinh cosh elu celu")
"""GPUs compute these as a power of two, so they round their operand times a constant first."""

FUNCTIONS = EXPONENTIALS | _names("""
    log log2 log10 log1p pow rsqrt sin cos tan asin acos atan atan2 tanh asinh acosh atanh
    erf erfc erfinv lgamma digamma hypot polar
""")
"""A maths library gives them to a few ulps."""

CANCELLING = _names("tanh elu celu")
"""Kernels take these from an exponential, in a way that cancels near zero."""

PRODUCTS = _names("mm bmm convolution convolution_backward")

SCATTERS = (OVERWRITES - {"index_copy"}) | _names("""
    scatter_add index_add embedding_dense_backward col2im unfold_backward
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward
""")
"""Sums whose terms arrive one by one, as with atomic additions."""

SUMS = _names("""
    sum mean cumsum avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
    avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward upsample_nearest1d_backward upsample_nearest2d_backward
""")
"""Each result is a sum of elements, with weights that are not negative."""

RESAMPLINGS = _names("""
    upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward
    upsample_bicubic2d_backward _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward
""")
"""Their weights are the fractions of rounded positions."""

CHAINS = _names("prod cumprod var")
"""Their relative error grows with the number of elements."""

SOFTMAXES = _names("_softmax _log_softmax _softmax_backward_data")

KEPT_WHOLE = _names("_weight_norm_interface")
"""PyTorch's decompositions of these give other dtypes than their backward passes take."""

KNOWN = EXACT.union(
    CASTS, ARITHMETIC, FUNCTIONS, PRODUCTS, SCATTERS, SUMS, RESAMPLINGS, CHAINS, SOFTMAXES
)
