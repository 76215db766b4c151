// The simulator's bfloat16. As in CUDA, it brings float16 with it.
#pragma once
#include "cuda_fp16.h"

#define OPWIRE_ONE __nv_bfloat16
#define OPWIRE_TWO __nv_bfloat162
#define OPWIRE_RAW __nv_bfloat16_raw
#define OPWIRE_NAME(before, after) before##bfloat16##after
#define OPWIRE_FRACTION 7
#define OPWIRE_WIDEN(bits) __uint_as_float((unsigned)(bits) << 16)
#include "sim_narrow.h"

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
