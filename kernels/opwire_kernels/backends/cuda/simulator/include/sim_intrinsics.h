// CUDA's arithmetic, conversion and bit intrinsics. The fast approximations are accurate here.
#pragma once

inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __powf(float x, float y) { return exp2(y * log2((double)x)); }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * (0 / y) : x / y; }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
inline int __isnanf(float x) { return isnan(x); }
inline int __isinff(float x) { return isinf(x); }
inline int __finitef(float x) { return isfinite(x); }
inline int __isnan(double x) { return isnan(x); }
inline int __isinf(double x) { return isinf(x); }
inline int __finite(double x) { return isfinite(x); }

#define OPWIRE_SIM_ARITHMETIC(T, prefix)                    \
  inline T prefix##add_rn(T x, T y) { return x + y; }       \
  inline T prefix##sub_rn(T x, T y) { return x - y; }       \
  inline T prefix##mul_rn(T x, T y) { return x * y; }       \
  inline T prefix##div_rn(T x, T y) { return x / y; }       \
  inline T prefix##rcp_rn(T x) { return 1 / x; }            \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }
OPWIRE_SIM_ARITHMETIC(float, __f)
OPWIRE_SIM_ARITHMETIC(double, __d)

#define OPWIRE_SIM_BITS(name, From, To) \
  OPWIRE_SIM_INLINE To name(From x) { union { From from; To to; } both = {x}; return both.to; }
OPWIRE_SIM_BITS(__float_as_int, float, int) OPWIRE_SIM_BITS(__float_as_uint, float, unsigned)
OPWIRE_SIM_BITS(__int_as_float, int, float) OPWIRE_SIM_BITS(__uint_as_float, unsigned, float)
OPWIRE_SIM_BITS(__double_as_longlong, double, long long)
OPWIRE_SIM_BITS(__longlong_as_double, long long, double)
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((opwire_sim::Word)high << 32 | (unsigned)low);
}

namespace opwire_sim {
// A GPU's conversion saturates. NaN gives 0 from float to 32 bits or fewer, else the top bit.
template <class T> T saturate(double whole, bool from_double) {
  constexpr T top = T(1ULL << (8 * sizeof(T) - 1)), least = top < 0 ? top : 0, most = T(~least);
  if (whole != whole) return from_double || sizeof(T) == 8 ? top : 0;
  return whole <= (double)least ? least : whole >= (double)most ? most : (T)whole;
}

// Rounds an integer to a double so that rounding it again, to a narrower type, is still right.
template <class T> double round_to_odd(T x) {
  Word size = x < 0 ? -(Word)x : (Word)x;
  if (size >> 53) size = (size & ~2047ULL) | (size & 2047 ? 2048 : 0);
  return x < 0 ? -(double)size : (double)size;
}
}  // namespace opwire_sim

#define OPWIRE_SIM_ROUNDED(name, From, T, round) \
  inline T name(From x) { return opwire_sim::saturate<T>(round((double)x), sizeof(From) == 8); }
#define OPWIRE_SIM_TO_INTEGER(name, From, T)                                                  \
  OPWIRE_SIM_ROUNDED(name##_rn, From, T, rint) OPWIRE_SIM_ROUNDED(name##_rz, From, T, trunc)  \
  OPWIRE_SIM_ROUNDED(name##_rd, From, T, floor) OPWIRE_SIM_ROUNDED(name##_ru, From, T, ceil)
#define OPWIRE_SIM_CONVERSIONS(name, T)                       \
  OPWIRE_SIM_TO_INTEGER(__float2##name, float, T)             \
  OPWIRE_SIM_TO_INTEGER(__double2##name, double, T)           \
  inline float __##name##2float_rn(T x) { return x; }         \
  inline double __##name##2double_rn(T x) { return x; }
OPWIRE_SIM_CONVERSIONS(int, int) OPWIRE_SIM_CONVERSIONS(uint, unsigned)
OPWIRE_SIM_CONVERSIONS(ll, long long) OPWIRE_SIM_CONVERSIONS(ull, unsigned long long)

inline float __double2float_rn(double x) { return x; }
inline float __double2float_rd(double x) {
  return (float)x > x ? nextafterf(x, -__builtin_inff()) : (float)x;
}
inline float __double2float_ru(double x) { return -__double2float_rd(-x); }
inline float __double2float_rz(double x) { return copysignf(__double2float_rd(fabs(x)), x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (opwire_sim::Word)x * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline unsigned __sad(int x, int y, unsigned z) { return z + (x > y ? x - y : y - x); }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return z + (x > y ? x - y : y - x); }
inline int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((opwire_sim::Word)high << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((opwire_sim::Word)high << 32 | low) >> (shift & 31);
}
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  opwire_sim::Word bytes = (opwire_sim::Word)y << 32 | x;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}
inline int __dp4a(int x, int y, int sum) {
  for (int i = 0; i < 32; i += 8) sum += (signed char)(x >> i) * (signed char)(y >> i);
  return sum;
}
inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
  for (int i = 0; i < 32; i += 8) sum += (x >> i & 255) * (y >> i & 255);
  return sum;
}
