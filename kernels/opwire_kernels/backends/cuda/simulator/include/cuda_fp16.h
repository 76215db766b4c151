// The simulator's float16.
#pragma once

#define OPWIRE_ONE __half
#define OPWIRE_TWO __half2
#define OPWIRE_RAW __half_raw
#define OPWIRE_NAME(before, after) before##half##after
#define OPWIRE_FRACTION 10
#define OPWIRE_WIDEN(bits) opwire_sim_widen_half(bits)
#include "sim_narrow.h"

typedef __half half;
typedef __half2 half2;
inline __half2 __half2half2(__half a) { return {a, a}; }

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
