// CUDA's maths library, on the host's. An inexact function's last bits may differ from a GPU's.
#pragma once

#define OPWIRE_SIM_LIBM extern "C" __attribute__((visibility("default")))
#define OPWIRE_SIM_UNARY_TO(Single, Double, name)  \
  OPWIRE_SIM_LIBM Double name(double) noexcept;    \
  OPWIRE_SIM_LIBM Single name##f(float) noexcept;  \
  OPWIRE_SIM_INLINE Single name(float x) { return name##f(x); }
#define OPWIRE_SIM_UNARY(name) OPWIRE_SIM_UNARY_TO(float, double, name)
#define OPWIRE_SIM_BINARY_WITH(Single, Double, name)       \
  OPWIRE_SIM_LIBM double name(double, Double) noexcept;    \
  OPWIRE_SIM_LIBM float name##f(float, Single) noexcept;   \
  OPWIRE_SIM_INLINE float name(float x, Single y) { return name##f(x, y); }
#define OPWIRE_SIM_BINARY(name) OPWIRE_SIM_BINARY_WITH(float, double, name)

OPWIRE_SIM_UNARY(sin) OPWIRE_SIM_UNARY(cos) OPWIRE_SIM_UNARY(tan)
OPWIRE_SIM_UNARY(asin) OPWIRE_SIM_UNARY(acos) OPWIRE_SIM_UNARY(atan)
OPWIRE_SIM_UNARY(sinh) OPWIRE_SIM_UNARY(cosh) OPWIRE_SIM_UNARY(tanh)
OPWIRE_SIM_UNARY(asinh) OPWIRE_SIM_UNARY(acosh) OPWIRE_SIM_UNARY(atanh)
OPWIRE_SIM_UNARY(exp) OPWIRE_SIM_UNARY(exp2) OPWIRE_SIM_UNARY(expm1)
OPWIRE_SIM_UNARY(log) OPWIRE_SIM_UNARY(log2) OPWIRE_SIM_UNARY(log10)
OPWIRE_SIM_UNARY(log1p) OPWIRE_SIM_UNARY(logb) OPWIRE_SIM_UNARY(sqrt) OPWIRE_SIM_UNARY(cbrt)
OPWIRE_SIM_UNARY(erf) OPWIRE_SIM_UNARY(erfc) OPWIRE_SIM_UNARY(lgamma) OPWIRE_SIM_UNARY(tgamma)
OPWIRE_SIM_UNARY(ceil) OPWIRE_SIM_UNARY(floor) OPWIRE_SIM_UNARY(trunc) OPWIRE_SIM_UNARY(round)
OPWIRE_SIM_UNARY(rint) OPWIRE_SIM_UNARY(nearbyint) OPWIRE_SIM_UNARY(fabs)
OPWIRE_SIM_UNARY_TO(int, int, ilogb)
OPWIRE_SIM_UNARY_TO(long, long, lrint) OPWIRE_SIM_UNARY_TO(long long, long long, llrint)
OPWIRE_SIM_UNARY_TO(long, long, lround) OPWIRE_SIM_UNARY_TO(long long, long long, llround)
OPWIRE_SIM_BINARY(atan2) OPWIRE_SIM_BINARY(pow) OPWIRE_SIM_BINARY(hypot) OPWIRE_SIM_BINARY(fmod)
OPWIRE_SIM_BINARY(remainder) OPWIRE_SIM_BINARY(copysign) OPWIRE_SIM_BINARY(nextafter)
OPWIRE_SIM_BINARY(fdim)
OPWIRE_SIM_BINARY_WITH(int, int, ldexp) OPWIRE_SIM_BINARY_WITH(int, int, scalbn)
OPWIRE_SIM_BINARY_WITH(int*, int*, frexp) OPWIRE_SIM_BINARY_WITH(float*, double*, modf)
OPWIRE_SIM_LIBM double fma(double, double, double) noexcept;
OPWIRE_SIM_LIBM float fmaf(float, float, float) noexcept;
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float pow(float x, int y) { return powf(x, y); }
inline double pow(double x, int y) { return pow(x, (double)y); }

// The functions that not every host's library has, computed in double.
#define OPWIRE_SIM_DERIVED(name, value)                   \
  inline double name(double x) { return value; }          \
  inline float name##f(float x) { return name((double)x); } \
  inline float name(float x) { return name##f(x); }
OPWIRE_SIM_DERIVED(rsqrt, 1 / sqrt(x))
OPWIRE_SIM_DERIVED(rcbrt, 1 / cbrt(x))
OPWIRE_SIM_DERIVED(exp10, pow(10.0, x))
OPWIRE_SIM_DERIVED(sinpi, opwire_sim_sinpi(x, 0))
OPWIRE_SIM_DERIVED(cospi, opwire_sim_sinpi(x, 1))
OPWIRE_SIM_DERIVED(erfinv, opwire_sim_erfinv(x))
OPWIRE_SIM_DERIVED(erfcinv, opwire_sim_erfcinv(x))
OPWIRE_SIM_DERIVED(erfcx, opwire_sim_erfcx(x))
OPWIRE_SIM_DERIVED(normcdf, erfc(x * -0.70710678118654752440) / 2)
OPWIRE_SIM_DERIVED(normcdfinv, erfcinv(2 * x) * -1.41421356237309504880)

// Unlike the host's, a GPU's fmax and fmin put -0 below +0 and ignore signalling NaNs too.
#define OPWIRE_SIM_REAL(T, f)                                                                \
  OPWIRE_SIM_INLINE bool isnan(T x) { return x != x; }                                       \
  OPWIRE_SIM_INLINE bool isinf(T x) { return __builtin_isinf(x); }                           \
  OPWIRE_SIM_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }                     \
  OPWIRE_SIM_INLINE bool signbit(T x) { return __builtin_signbit(x); }                       \
  inline T fmax(T x, T y) { return x > y || y != y || (x == y && signbit(y)) ? x : y; }      \
  inline T fmin(T x, T y) { return x < y || y != y || (x == y && signbit(x)) ? x : y; }      \
  inline T abs(T x) { return fabs##f(x); }                                                   \
  inline void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }                       \
  inline void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }                 \
  inline T rhypot##f(T x, T y) { return 1 / hypot((double)x, (double)y); }                   \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot((double)x, (double)y), (double)z); } \
  inline T nan##f(const char*) { return __builtin_nan(""); }
OPWIRE_SIM_REAL(float, f)
OPWIRE_SIM_REAL(double, )
inline void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
inline float fmaxf(float x, float y) { return fmax(x, y); }
inline float fminf(float x, float y) { return fmin(x, y); }
inline float fdividef(float x, float y) { return x / y; }

#define OPWIRE_SIM_REAL_EXTREMA(T, A, B)                  \
  inline T max(A x, B y) { return fmax((T)x, (T)y); }     \
  inline T min(A x, B y) { return fmin((T)x, (T)y); }
OPWIRE_SIM_REAL_EXTREMA(float, float, float) OPWIRE_SIM_REAL_EXTREMA(double, double, double)
OPWIRE_SIM_REAL_EXTREMA(double, float, double) OPWIRE_SIM_REAL_EXTREMA(double, double, float)

#define OPWIRE_SIM_EXTREMA(prefix, T, A, B)                          \
  inline T prefix##max(A x, B y) { return (T)x > (T)y ? x : y; }     \
  inline T prefix##min(A x, B y) { return (T)x < (T)y ? x : y; }
#define OPWIRE_SIM_INTEGER(T)                                 \
  OPWIRE_SIM_EXTREMA(, T, T, T)                               \
  OPWIRE_SIM_EXTREMA(, unsigned T, unsigned T, unsigned T)    \
  OPWIRE_SIM_EXTREMA(, unsigned T, T, unsigned T)             \
  OPWIRE_SIM_EXTREMA(, unsigned T, unsigned T, T)             \
  inline T abs(T x) { return x < 0 ? -x : x; }
OPWIRE_SIM_INTEGER(int) OPWIRE_SIM_INTEGER(long) OPWIRE_SIM_INTEGER(long long)
OPWIRE_SIM_EXTREMA(u, unsigned, unsigned, unsigned)
OPWIRE_SIM_EXTREMA(ll, long long, long long, long long)
OPWIRE_SIM_EXTREMA(ull, unsigned long long, unsigned long long, unsigned long long)
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }
