// Arithmetic and conversions of single values. No header is included: each would cost NVRTC
// more time than a kernel does.

#ifdef __CUDACC_RTC__
#define OW_INLINE __device__ __forceinline__
#else
#define OW_INLINE inline
#endif

// A loop of constant length, unrolled so that the arrays it indexes stay in registers.
#define OW_EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

namespace ow {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Storage only: arithmetic happens in float.
struct float16 { u16 bits; };
struct bfloat16 { u16 bits; };
struct float8_e4m3fn { u8 bits; };
struct float8_e5m2 { u8 bits; };

template <typename A, typename B> constexpr bool same = false;
template <typename A> constexpr bool same<A, A> = true;
template <typename T> constexpr bool is_float = same<T, float> || same<T, double>;
template <typename T> constexpr bool is_half = same<T, float16> || same<T, bfloat16>;
template <typename T> constexpr bool is_float8 = same<T, float8_e4m3fn> || same<T, float8_e5m2>;

template <int Bytes> struct Unsigned { using Type = u32; };
template <> struct Unsigned<1> { using Type = u8; };
template <> struct Unsigned<2> { using Type = u16; };
template <> struct Unsigned<8> { using Type = u64; };
template <typename T> using Bits = typename Unsigned<sizeof(T)>::Type;

template <typename To, typename From> OW_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "sizes differ");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Integers wrap. Signed overflow is undefined in C++, so they are computed as unsigned.
template <typename T> OW_INLINE auto wrapping(T x) {
  if constexpr (is_float<T>) return x;
  else if constexpr (sizeof(T) == 8) return u64(x);
  else return u32(x);
}

template <typename T> OW_INLINE T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <typename T> OW_INLINE T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <typename T> OW_INLINE T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <typename T> OW_INLINE T neg(T x) { return T(-wrapping(x)); }

template <typename T> OW_INLINE T abs(T x) {
  if constexpr (is_float<T>) return fabs(x);
  else return x > T(0) ? x : neg(x);
}

template <typename T> OW_INLINE T sign(T x) {
  return x > T(0) ? T(1) : x == T(0) ? T(0) : x == x ? T(-1) : x;
}

template <typename T> OW_INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> OW_INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// C++ leaves a shift undefined if its count is negative, or the width or more.
template <typename T> OW_INLINE T shift_left(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}

template <typename T> OW_INLINE T shift_right(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(x >> count) : T(T(x >> (8 * sizeof(T) - 1)) >> 1);
}

// Whether a truncated division's remainder has the wrong sign for a floored one.
template <typename T> OW_INLINE bool overshoots(T rest, T divisor) {
  return rest != T(0) && (rest > T(0)) != (divisor > T(0));
}

template <typename T> OW_INLINE bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }

template <typename T> OW_INLINE T remainder(T a, T b) {
  if constexpr (is_float<T>) {
    const T rest = fmod(a, b);
    return rest == T(0) ? copysign(T(0), b) : overshoots(rest, b) ? rest + b : rest;
  } else {
    if (b == T(0) || is_minus_one(b)) return T(0);
    const T rest = T(a % b);
    return overshoots(rest, b) ? T(rest + b) : rest;
  }
}

template <typename T> OW_INLINE T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    if (b == T(0)) return a / b;
    // floor(a / b) would be one too large where the division rounds up to an integer.
    const T rest = fmod(a, b);
    const T quotient = (a - rest) / b - (overshoots(rest, b) ? T(1) : T(0));
    if (quotient == T(0)) return copysign(T(0), a / b);
    const T floored = floor(quotient);
    return quotient - floored > T(0.5) ? floored + T(1) : floored;
  } else {
    if (b == T(0)) return T(0);
    if (is_minus_one(b)) return neg(a);
    return T(a / b - overshoots(T(a % b), b));
  }
}

OW_INLINE float widen(bfloat16 x) { return bit_cast<float>(u32(x.bits) << 16); }

OW_INLINE float widen(float16 x) {
#ifdef __CUDACC_RTC__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const u32 magnitude = x.bits & 0x7fffu;
  const float wide = magnitude >= 0x7c00u ? bit_cast<float>(magnitude << 13 | 0x7f800000u)
                     : magnitude >= 0x400u ? bit_cast<float>((magnitude << 13) + 0x38000000u)
                                           : float(magnitude) * 0x1p-24f;
  return x.bits & 0x8000u ? -wide : wide;
#endif
}

OW_INLINE float widen(float8_e5m2 x) { return widen(float16{u16(x.bits << 8)}); }

// Read as a float16, its exponent is 8 too small. All ones is NaN, and nothing is infinite.
OW_INLINE float widen(float8_e4m3fn x) {
  const u32 magnitude = x.bits & 0x7fu;
  const u32 bits = (x.bits & 0x80u) << 8 | (magnitude == 0x7fu ? 0x7fffu : magnitude << 7);
  return widen(float16{u16(bits)}) * 256.0f;
}

// `bits` without its last `dropped` bits, rounded to nearest even.
OW_INLINE u16 shortened(u32 bits, int dropped) {
  return u16((bits + (1u << (dropped - 1)) - 1u + (bits >> dropped & 1u)) >> dropped);
}

OW_INLINE bfloat16 to_bfloat16(float x) {
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
#else
  return {x != x ? u16(0x7fff) : shortened(bit_cast<u32>(x), 16)};
#endif
}

OW_INLINE float16 to_float16(float x) {
#ifdef __CUDACC_RTC__
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
#else
  if (x != x) return {0x7fff};
  const float size = fabs(x);
  // Adding 0.5 leaves a subnormal result, rounded, in the low bits of the sum.
  const u16 magnitude = size >= 65520.0f   ? u16(0x7c00)
                        : size >= 0x1p-14f ? shortened(bit_cast<u32>(size) - 0x38000000u, 13)
                                           : u16(bit_cast<u32>(size + 0.5f));
  return {u16((bit_cast<u32>(x) >> 16 & 0x8000u) | magnitude)};
#endif
}

// Rounds to nearest even. What is too large, an infinity too, becomes the largest finite value.
template <typename To> OW_INLINE To to_float8(float x) {
  constexpr bool e4m3 = same<To, float8_e4m3fn>;
  constexpr u32 dropped = e4m3 ? 20 : 21, rebiased = (e4m3 ? 120u : 112u) << 23;
  constexpr float largest = e4m3 ? 448.0f : 57344.0f, normal = e4m3 ? 0x1p-6f : 0x1p-14f;
  if (x != x) return {0x7f};
  const float size = fabs(x) < largest ? fabs(x) : largest;
  // The sum's last bit is worth one subnormal.
  const u32 magnitude = size >= normal ? shortened(bit_cast<u32>(size) - rebiased, dropped)
                                       : bit_cast<u32>(size + (e4m3 ? 0x1p14f : 0x1p7f));
  return {u8((bit_cast<u32>(x) >> 24 & 0x80u) | (magnitude & 0x7fu))};
}

// `x` as a float whose last bit is set if it is inexact, so that rounding it again, to a narrow
// type, gives what rounding `x` directly would.
template <typename T> OW_INLINE float rounded_to_odd(T x) {
  if constexpr (same<T, float> || sizeof(T) < 4) {
    return float(x);
  } else if constexpr (same<T, long long> || same<T, u64>) {
    // The bits that a double cannot hold are folded into the last one that it can.
    const bool inexact = fabs(double(x)) >= 0x1p53 && (x & 0x7ff);
    return rounded_to_odd(double(inexact ? (x & ~T(0x7ff)) | 0x800 : x));
  } else {
    const double exact = double(x);
    const float nearest = float(exact);
    if (double(nearest) == exact || exact != exact) return nearest;
    const u32 towards_zero = bit_cast<u32>(nearest) - (fabs(double(nearest)) > fabs(exact));
    return bit_cast<float>(towards_zero | 1u);
  }
}

template <typename To, typename From> OW_INLINE To saturated(From x) {
  constexpr bool is_signed = To(-1) < To(0);
  constexpr To highest = To(~0ULL >> (64 - 8 * sizeof(To) + is_signed));
  constexpr To lowest = is_signed ? To(~highest) : To(0);
  constexpr From past_highest = From(highest / 2 + 1) * 2;
  return x >= past_highest ? highest : x <= From(lowest) ? lowest : x == x ? To(x) : To(0);
}

template <typename To, typename From> OW_INLINE To cast(From x) {
  if constexpr (same<To, From>) return x;
  else if constexpr (is_half<From> || is_float8<From>) return cast<To>(widen(x));
  else if constexpr (same<To, float16>) return to_float16(rounded_to_odd(x));
  else if constexpr (same<To, bfloat16>) return to_bfloat16(rounded_to_odd(x));
  else if constexpr (is_float8<To>) return to_float8<To>(rounded_to_odd(x));
  else if constexpr (same<To, bool>) return x != From(0);
  else if constexpr (is_float<From> && !is_float<To>) return saturated<To>(x);
  else return To(x);
}

// A sum of exponentials less `old`, as one less `now`. Terms that were all -inf came to NaN
// against their own maximum, and are 0 against any other.
template <typename T> OW_INLINE T rescaled(T total, T old, T now) {
  const T factor = exp(old - now);
  return old == now ? total : factor == T(0) ? T(0) : total * factor;
}

// Where the extremum `old` was first found, if it has held or is NaN; otherwise the largest I.
template <typename I, typename T> OW_INLINE I still_first(I position, T old, T now) {
  return old == now || old != old ? position : I(~Bits<I>(0) >> 1);
}

// An unsigned number that sorts as `x` does. The zeros are equal, and every NaN is the largest.
template <typename T> OW_INLINE Bits<T> sort_key(T x) {
  using U = Bits<T>;
  constexpr U top = U(U(1) << (8 * sizeof(T) - 1));
  const U bits = bit_cast<U>(x);
  if constexpr (is_float<T> || is_half<T>) {
    const U size = U(bits & U(top - 1));
    const float wide = cast<float>(x);
    return wide != wide ? U(~U(0)) : bits & top ? U(top - size) : U(top + size);
  } else {
    return T(-1) < T(0) ? U(bits ^ top) : bits;
  }
}

// A long sum that keeps what each addition rounds away (Knuth's two-sum), so that its error
// does not grow with its length.
template <typename T> struct Total {
  T sum = T(0), lost = T(0);

  OW_INLINE void add(T x) {
    const T next = ow::add(sum, x);
    if constexpr (is_float<T>) {
      const T taken = next - sum;
      lost += (sum - (next - taken)) + (x - taken);
    }
    sum = next;
  }

  // Once the sum is not finite, what was lost is NaN and means nothing.
  OW_INLINE T value() const { return lost - lost == T(0) ? sum + lost : sum; }
};

}  // namespace ow
