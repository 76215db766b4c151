"""Specifications and emulated kernels that were written without sight of the judge.

They were scored once, and the judge was then tuned on them. They are model-labelled: a model wrote
each one, called it sound or wrong, and checked that label against the specification in float64.
A wrong kernel is listed only for the dtypes in which some legitimate input shows its fault; that
input's sizes are within `dims`, but its values may differ from those of `make`.
"""

from .decoding import DECODE_ATTENTION, INTERLEAVED_ROTARY
from .experts import EXPERT_COMBINE, SIGMOID_GATING
from .geglu import GEGLU
from .lion import LION_STEP
from .lora import LORA_LINEAR
from .losses import DISTILLATION_KL, LINEAR_CROSS_ENTROPY
from .norms import GEMMA_RMS_NORM, GROUP_NORM_SILU
from .quantised import BLOCKWISE_INT8, INT4_LINEAR
from .recurrence import GATED_RECURRENCE
from .window_attention import WINDOW_ALIBI_ATTENTION

SPECIFICATIONS = [
    GEGLU,
    GROUP_NORM_SILU,
    GEMMA_RMS_NORM,
    LINEAR_CROSS_ENTROPY,
    DISTILLATION_KL,
    WINDOW_ALIBI_ATTENTION,
    DECODE_ATTENTION,
    INTERLEAVED_ROTARY,
    SIGMOID_GATING,
    EXPERT_COMBINE,
    INT4_LINEAR,
    BLOCKWISE_INT8,
    LORA_LINEAR,
    GATED_RECURRENCE,
    LION_STEP,
]
