// The simulator's bfloat16. As in CUDA, it brings float16 with it.
#pragma once
#define __CUDA_BF16_TYPES_EXIST__
#include "cuda_fp16.h"

#define OPWIRE_ONE __nv_bfloat16
#define OPWIRE_TWO __nv_bfloat162
#define OPWIRE_RAW __nv_bfloat16_raw
#define OPWIRE_RAW_TWO __nv_bfloat162_raw
#define OPWIRE_NAME(before, after) before##bfloat16##after
#define OPWIRE_FRACTION 7
#define OPWIRE_WIDEN(bits) __uint_as_float((unsigned)(bits) << 16)
#include "sim_narrow.h"

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }
