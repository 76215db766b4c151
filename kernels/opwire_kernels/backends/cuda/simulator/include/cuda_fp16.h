// The simulator's float16.
#pragma once
#define __CUDA_FP16_TYPES_EXIST__

#define OPWIRE_ONE __half
#define OPWIRE_TWO __half2
#define OPWIRE_RAW __half_raw
#define OPWIRE_RAW_TWO __half2_raw
#define OPWIRE_NAME(before, after) before##half##after
#define OPWIRE_FRACTION 10
#define OPWIRE_WIDEN(bits) opwire_sim_widen_half(bits)
#include "sim_narrow.h"

typedef __half half, nv_half, __nv_half;
typedef __half2 half2, nv_half2, __nv_half2;
inline __half2 __half2half2(__half a) { return {a, a}; }
