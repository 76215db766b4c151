// The simulator's float8 types. As in CUDA, they only convert, and bring the half types with them.
#pragma once
#define __CUDA_FP8_TYPES_EXIST__
#include "cuda_bf16.h"

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned int __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

#define OPWIRE_FP8_MODES __nv_saturation_t saturate, __nv_fp8_interpretation_t type
inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, OPWIRE_FP8_MODES) {
  return opwire_sim_narrow_byte(x, type == __NV_E4M3 ? 3 : 2, saturate == __NV_SATFINITE);
}
#define OPWIRE_FP8_FROM_ONE(name, T, value)                                    \
  inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(T x, OPWIRE_FP8_MODES) {  \
    return __nv_cvt_double_to_fp8(value, saturate, type);                      \
  }
#define OPWIRE_FP8_FROM_TWO(name, T, Wide)                                          \
  inline __nv_fp8x2_storage_t __nv_cvt_##name##_to_fp8x2(T x, OPWIRE_FP8_MODES) {   \
    return __nv_cvt_double_to_fp8(Wide(x).x, saturate, type) |                      \
           __nv_cvt_double_to_fp8(Wide(x).y, saturate, type) << 8;                  \
  }
OPWIRE_FP8_FROM_ONE(float, float, x)
OPWIRE_FP8_FROM_ONE(halfraw, __half_raw, __half2float(x))
OPWIRE_FP8_FROM_ONE(bfloat16raw, __nv_bfloat16_raw, __bfloat162float(x))
OPWIRE_FP8_FROM_TWO(float2, float2, ) OPWIRE_FP8_FROM_TWO(double2, double2, )
OPWIRE_FP8_FROM_TWO(halfraw2, __half2_raw, __half22float2)
OPWIRE_FP8_FROM_TWO(bfloat16raw2, __nv_bfloat162_raw, __bfloat1622float2)

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t type) {
  if ((x & 0x7f) > (type == __NV_E4M3 ? 0x7e : 0x7c)) return {0x7fff};
  if (type == __NV_E5M2) return {(unsigned short)(x << 8)};
  // The same bits, one place lower in a float16, are a number 256 times smaller.
  return __float2half(256 * opwire_sim_widen_half((x & 0x80) << 8 | (x & 0x7f) << 7));
}
inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x,
                                              __nv_fp8_interpretation_t type) {
  return {__nv_cvt_fp8_to_halfraw(x, type).x, __nv_cvt_fp8_to_halfraw(x >> 8, type).x};
}

#define OPWIRE_FP8_CONVERTS(Name, T)             \
  explicit Name(T x) : Name((double)x) {}        \
  explicit operator T() const { return (T)operator __half(); }
#define OPWIRE_FP8_TYPES(One, Two, Four, type)                                                   \
  struct One {                                                                                   \
    __nv_fp8_storage_t __x;                                                                      \
    One() = default;                                                                             \
    explicit One(double x) : __x(__nv_cvt_double_to_fp8(x, __NV_SATFINITE, type)) {}             \
    explicit One(__half x) : One((float)x) {}                                                    \
    explicit One(__nv_bfloat16 x) : One((float)x) {}                                             \
    explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, type); }              \
    explicit operator __nv_bfloat16() const { return (float)*this; }                             \
    explicit operator double() const { return (float)*this; }                                    \
    explicit operator bool() const { return __x & 0x7f; }                                        \
    explicit operator char() const { return (signed char)*this; }                                \
    OPWIRE_FP8_CONVERTS(One, float)                                                              \
    OPWIRE_FP8_CONVERTS(One, signed char) OPWIRE_FP8_CONVERTS(One, unsigned char)                \
    OPWIRE_FP8_CONVERTS(One, short) OPWIRE_FP8_CONVERTS(One, unsigned short)                     \
    OPWIRE_FP8_CONVERTS(One, int) OPWIRE_FP8_CONVERTS(One, unsigned)                             \
    OPWIRE_FP8_CONVERTS(One, long) OPWIRE_FP8_CONVERTS(One, unsigned long)                       \
    OPWIRE_FP8_CONVERTS(One, long long) OPWIRE_FP8_CONVERTS(One, unsigned long long)             \
  };                                                                                             \
  struct Two {                                                                                   \
    __nv_fp8x2_storage_t __x;                                                                    \
    Two() = default;                                                                             \
    explicit Two(double2 x) : __x(__nv_cvt_double2_to_fp8x2(x, __NV_SATFINITE, type)) {}         \
    explicit Two(float2 x) : Two(double2{x.x, x.y}) {}                                           \
    explicit Two(__half2 x) : Two(__half22float2(x)) {}                                          \
    explicit Two(__nv_bfloat162 x) : Two(__bfloat1622float2(x)) {}                               \
    explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, type); }          \
    explicit operator float2() const { return __half22float2(operator __half2()); }               \
  };                                                                                             \
  struct Four {                                                                                  \
    __nv_fp8x4_storage_t __x;                                                                    \
    Four() = default;                                                                            \
    explicit Four(double4 x)                                                                     \
        : __x(Two(double2{x.x, x.y}).__x | (unsigned)Two(double2{x.z, x.w}).__x << 16) {}        \
    explicit Four(float4 x) : Four(double4{x.x, x.y, x.z, x.w}) {}                               \
    explicit Four(__half2 a, __half2 b) : __x(Two(a).__x | (unsigned)Two(b).__x << 16) {}        \
    explicit Four(__nv_bfloat162 a, __nv_bfloat162 b)                                            \
        : __x(Two(a).__x | (unsigned)Two(b).__x << 16) {}                                        \
    explicit operator float4() const {                                                           \
      float2 low = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x, type));                        \
      float2 high = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x >> 16, type));                 \
      return {low.x, low.y, high.x, high.y};                                                     \
    }                                                                                            \
  };
OPWIRE_FP8_TYPES(__nv_fp8_e4m3, __nv_fp8x2_e4m3, __nv_fp8x4_e4m3, __NV_E4M3)
OPWIRE_FP8_TYPES(__nv_fp8_e5m2, __nv_fp8x2_e5m2, __nv_fp8x4_e5m2, __NV_E5M2)
