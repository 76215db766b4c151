"""Every op as a function on `place("auto")`. Generated from the registry by `make generate`; do not edit."""

from .default import AUTO

__all__ = [
    "abs",
    "acos",
    "add",
    "all",
    "any",
    "argmax",
    "argmin",
    "asin",
    "atan",
    "atan2",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "bias_add",
    "broadcast_to",
    "cast",
    "ceil",
    "clip",
    "concat",
    "conv2d",
    "cos",
    "cosh",
    "cross_entropy",
    "cumsum",
    "div",
    "elu",
    "equal",
    "erf",
    "exp",
    "expm1",
    "flip",
    "floor",
    "floor_divide",
    "gelu",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "leaky_relu",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logsumexp",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mul",
    "neg",
    "not_equal",
    "pad",
    "pow",
    "prod",
    "reciprocal",
    "relu",
    "remainder",
    "reshape",
    "rms_norm",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "slice",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "sub",
    "sum",
    "take",
    "tan",
    "tanh",
    "transpose",
    "trunc",
    "var",
    "where",
]
abs = AUTO.abs
acos = AUTO.acos
add = AUTO.add
all = AUTO.all
any = AUTO.any
argmax = AUTO.argmax
argmin = AUTO.argmin
asin = AUTO.asin
atan = AUTO.atan
atan2 = AUTO.atan2
attention = AUTO.attention
avg_pool2d = AUTO.avg_pool2d
batch_norm = AUTO.batch_norm
bias_add = AUTO.bias_add
broadcast_to = AUTO.broadcast_to
cast = AUTO.cast
ceil = AUTO.ceil
clip = AUTO.clip
concat = AUTO.concat
conv2d = AUTO.conv2d
cos = AUTO.cos
cosh = AUTO.cosh
cross_entropy = AUTO.cross_entropy
cumsum = AUTO.cumsum
div = AUTO.div
elu = AUTO.elu
equal = AUTO.equal
erf = AUTO.erf
exp = AUTO.exp
expm1 = AUTO.expm1
flip = AUTO.flip
floor = AUTO.floor
floor_divide = AUTO.floor_divide
gelu = AUTO.gelu
greater = AUTO.greater
greater_equal = AUTO.greater_equal
isfinite = AUTO.isfinite
isinf = AUTO.isinf
isnan = AUTO.isnan
layer_norm = AUTO.layer_norm
leaky_relu = AUTO.leaky_relu
less = AUTO.less
less_equal = AUTO.less_equal
log = AUTO.log
log1p = AUTO.log1p
log2 = AUTO.log2
log_softmax = AUTO.log_softmax
logical_and = AUTO.logical_and
logical_not = AUTO.logical_not
logical_or = AUTO.logical_or
logsumexp = AUTO.logsumexp
matmul = AUTO.matmul
max = AUTO.max
max_pool2d = AUTO.max_pool2d
maximum = AUTO.maximum
mean = AUTO.mean
min = AUTO.min
minimum = AUTO.minimum
mul = AUTO.mul
neg = AUTO.neg
not_equal = AUTO.not_equal
pad = AUTO.pad
pow = AUTO.pow
prod = AUTO.prod
reciprocal = AUTO.reciprocal
relu = AUTO.relu
remainder = AUTO.remainder
reshape = AUTO.reshape
rms_norm = AUTO.rms_norm
round = AUTO.round
rsqrt = AUTO.rsqrt
sigmoid = AUTO.sigmoid
sign = AUTO.sign
silu = AUTO.silu
sin = AUTO.sin
sinh = AUTO.sinh
slice = AUTO.slice
softmax = AUTO.softmax
softplus = AUTO.softplus
sqrt = AUTO.sqrt
square = AUTO.square
sub = AUTO.sub
sum = AUTO.sum
take = AUTO.take
tan = AUTO.tan
tanh = AUTO.tanh
transpose = AUTO.transpose
trunc = AUTO.trunc
var = AUTO.var
where = AUTO.where
