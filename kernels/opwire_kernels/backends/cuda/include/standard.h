// What kernels use of the C and C++ standard headers, which NVRTC lacks. Both devices compile
// this before any source, so that they agree. It must stay valid C++11.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
// As NVIDIA's headers declare them for NVRTC.
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
typedef long ssize_t;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;

#define CUDA_VERSION CUDART_VERSION

#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define LONG_MAX 9223372036854775807L
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615UL
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ULL
#define INT8_MAX SCHAR_MAX
#define INT8_MIN SCHAR_MIN
#define UINT8_MAX UCHAR_MAX
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX ULLONG_MAX
#define SIZE_MAX ULONG_MAX
#define UINTPTR_MAX ULLONG_MAX
#define PTRDIFF_MAX LONG_MAX
#define RAND_MAX INT_MAX
#define PRId32 "d"
#define PRIu32 "u"
#define PRIx32 "x"
#define PRId64 "lld"
#define PRIu64 "llu"
#define PRIx64 "llx"
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL

#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define FLT_TRUE_MIN 1.40129846432481707092e-45F
#define MAXFLOAT FLT_MAX
#define FLT_MAX_EXP 128
#define FLT_MIN_EXP (-125)
#define FLT_MANT_DIG 24
#define DBL_MANT_DIG 53
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16

// Each compiler has its own way to make these constant expressions, and NVRTC lacks GCC's keyword.
#ifdef __CUDACC_RTC__
#define __extension__
#define INFINITY (1.0f / 0.0f)
#define NAN (-(0.0f / 0.0f))
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#else
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#define offsetof __builtin_offsetof
#endif
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define CUDART_INF_F INFINITY
#define CUDART_INF HUGE_VAL
#define CUDART_NAN_F NAN
#define CUDART_NAN ((double)NAN)
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_PI M_PI
#define CUDART_PI_F ((float)M_PI)
#define CUDART_PIO2_F ((float)M_PI_2)
#define CUDART_PIO4_F ((float)M_PI_4)
#define CUDART_2_OVER_PI_F ((float)M_2_PI)
#define CUDART_ZERO_F 0.0f
#define CUDART_ONE_F 1.0f
#define CUDART_MIN_DENORM_F FLT_TRUE_MIN
#define CUDART_LN2_F ((float)M_LN2)
#define CUDART_L2E_F ((float)M_LOG2E)
#define CUDART_SQRT_HALF_F ((float)M_SQRT1_2)
#define CUDART_SQRT_TWO_F ((float)M_SQRT2)
#define CUDART_SQRT_2OPI_F 0.797884561F

// cuda_fp16.h and cuda_bf16.h hide these from NVRTC.
#define CUDART_ZERO_FP16 __ushort_as_half((unsigned short)0x0000U)
#define CUDART_ONE_FP16 __ushort_as_half((unsigned short)0x3C00U)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half((unsigned short)0x7BFFU)
#define CUDART_INF_FP16 __ushort_as_half((unsigned short)0x7C00U)
#define CUDART_NAN_FP16 __ushort_as_half((unsigned short)0x7FFFU)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16((unsigned short)0x0000U)
#define CUDART_ONE_BF16 __ushort_as_bfloat16((unsigned short)0x3F80U)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16((unsigned short)0x7F7FU)
#define CUDART_INF_BF16 __ushort_as_bfloat16((unsigned short)0x7F80U)
#define CUDART_NAN_BF16 __ushort_as_bfloat16((unsigned short)0x7FFFU)

// <cmath> computes in double for integers, and for a float with a double. NVRTC's built-in
// overloads alone find these calls ambiguous.
namespace opwire_standard {
template <class T> struct Whole {};
#define OPWIRE_IS_WHOLE(T)                                  \
  template <> struct Whole<signed T> { typedef double Type; }; \
  template <> struct Whole<unsigned T> { typedef double Type; };
OPWIRE_IS_WHOLE(short) OPWIRE_IS_WHOLE(int) OPWIRE_IS_WHOLE(long) OPWIRE_IS_WHOLE(long long)
template <class A, class B, class = double, class = double> struct Mixed {};
template <> struct Mixed<float, double> { typedef double Type; };
template <> struct Mixed<double, float> { typedef double Type; };
template <class A, class B>
struct Mixed<A, B, typename Whole<A>::Type, typename Whole<B>::Type> { typedef double Type; };

// Under nvcc on Linux int64_t is a long, and uint64_t a size_t, so files mix them freely.
template <class A, class B> struct Twins {};
template <> struct Twins<long, int64_t> { typedef int64_t Type; };
template <> struct Twins<unsigned long, uint64_t> { typedef uint64_t Type; };
template <> struct Twins<int64_t, long> : Twins<long, int64_t> {};
template <> struct Twins<uint64_t, unsigned long> : Twins<unsigned long, uint64_t> {};
}  // namespace opwire_standard

namespace opwire_twins {
template <class A, class B>
__device__ constexpr typename opwire_standard::Twins<A, B>::Type min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B>
__device__ constexpr typename opwire_standard::Twins<A, B>::Type max(A a, B b) {
  return a < b ? b : a;
}
}  // namespace opwire_twins
using opwire_twins::max;
using opwire_twins::min;

#define OPWIRE_WHOLE(name)                                                       \
  template <class T> __device__ typename opwire_standard::Whole<T>::Type name(T x) { \
    return name((double)x);                                                      \
  }
OPWIRE_WHOLE(sqrt) OPWIRE_WHOLE(rsqrt) OPWIRE_WHOLE(exp) OPWIRE_WHOLE(exp2) OPWIRE_WHOLE(log)
OPWIRE_WHOLE(log2) OPWIRE_WHOLE(log10) OPWIRE_WHOLE(sin) OPWIRE_WHOLE(cos) OPWIRE_WHOLE(fabs)
OPWIRE_WHOLE(ceil) OPWIRE_WHOLE(floor) OPWIRE_WHOLE(round) OPWIRE_WHOLE(tanh) OPWIRE_WHOLE(atan)
#define OPWIRE_MIXED(name)                                                \
  template <class A, class B>                                             \
  __device__ typename opwire_standard::Mixed<A, B>::Type name(A x, B y) { \
    return name((double)x, (double)y);                                    \
  }
OPWIRE_MIXED(pow) OPWIRE_MIXED(fmax) OPWIRE_MIXED(fmin) OPWIRE_MIXED(fmod) OPWIRE_MIXED(atan2)
OPWIRE_MIXED(copysign)
