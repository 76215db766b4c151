// One 16-bit float type and its pair. cuda_fp16.h and cuda_bf16.h each include this, having set:
//   OPWIRE_ONE, OPWIRE_TWO      the two types
//   OPWIRE_RAW, OPWIRE_RAW_TWO  the structs that hold only their bits
//   OPWIRE_NAME(before, after)  a function's name, with "half" or "bfloat16" in the middle
//   OPWIRE_FRACTION             the bits after the point
//   OPWIRE_WIDEN(bits)          the value as a float
// Arithmetic is done in a wider type and rounded once, which gives the correctly rounded result.

#define OPWIRE_ROUND(value, mode) opwire_sim_narrow(value, OPWIRE_FRACTION, opwire_sim::mode)

struct OPWIRE_RAW { unsigned short x; };
struct alignas(4) OPWIRE_RAW_TWO { unsigned short x, y; };

struct OPWIRE_ONE {
  unsigned short __x;
  OPWIRE_ONE() = default;
  constexpr OPWIRE_ONE(OPWIRE_RAW raw) : __x(raw.x) {}
  OPWIRE_ONE(float x) : __x(OPWIRE_ROUND(x, NEAREST)) {}
  OPWIRE_ONE(double x) : __x(OPWIRE_ROUND(x, NEAREST)) {}
  operator float() const { return OPWIRE_WIDEN(__x); }
  operator OPWIRE_RAW() const { return {__x}; }
  operator OPWIRE_RAW() const volatile { return {__x}; }
  template <class = void> void operator=(OPWIRE_ONE other) volatile { __x = other.__x; }
  // From the other 16-bit type.
  template <class Other, class = decltype(Other::__x)>
  explicit OPWIRE_ONE(Other x) : OPWIRE_ONE((float)x) {}
  operator bool() const { return __x & 0x7fff; }
  // CUDA has all these, and with them `half * float` is ambiguous. So it must be here.
#define OPWIRE_INTEGER(T)                                                          \
  OPWIRE_ONE(T x) : __x(OPWIRE_ROUND(opwire_sim::round_to_odd(x), NEAREST)) {}     \
  operator T() const { return opwire_sim::saturate<T>(trunc(OPWIRE_WIDEN(__x)), false); }
  OPWIRE_INTEGER(short) OPWIRE_INTEGER(unsigned short) OPWIRE_INTEGER(int) OPWIRE_INTEGER(unsigned)
  OPWIRE_INTEGER(long) OPWIRE_INTEGER(unsigned long)
  OPWIRE_INTEGER(long long) OPWIRE_INTEGER(unsigned long long)
#undef OPWIRE_INTEGER
#define OPWIRE_BYTE(T) \
  operator T() const { return opwire_sim::saturate<T>(trunc(OPWIRE_WIDEN(__x)), false); }
  OPWIRE_BYTE(char) OPWIRE_BYTE(signed char) OPWIRE_BYTE(unsigned char)
#undef OPWIRE_BYTE
};

struct alignas(4) OPWIRE_TWO {
  OPWIRE_ONE x, y;
  OPWIRE_TWO() = default;
  constexpr OPWIRE_TWO(OPWIRE_ONE x, OPWIRE_ONE y) : x(x), y(y) {}
  constexpr OPWIRE_TWO(OPWIRE_RAW_TWO raw) : x(OPWIRE_RAW{raw.x}), y(OPWIRE_RAW{raw.y}) {}
  operator OPWIRE_RAW_TWO() const { return {x.__x, y.__x}; }
};

inline OPWIRE_ONE OPWIRE_NAME(__ushort_as_, )(unsigned short bits) {
  return OPWIRE_RAW{bits};
}
#define OPWIRE_BITS OPWIRE_NAME(__ushort_as_, )
inline OPWIRE_ONE OPWIRE_NAME(__short_as_, )(short bits) { return OPWIRE_BITS(bits); }
inline unsigned short OPWIRE_NAME(__, _as_ushort)(OPWIRE_ONE a) { return a.__x; }
inline short OPWIRE_NAME(__, _as_short)(OPWIRE_ONE a) { return a.__x; }
inline float OPWIRE_NAME(__, 2float)(OPWIRE_ONE a) { return OPWIRE_WIDEN(a.__x); }
inline OPWIRE_ONE OPWIRE_NAME(__float2, )(float x) { return x; }
inline OPWIRE_ONE OPWIRE_NAME(__double2, )(double x) { return x; }

#define OPWIRE_FROM(name, T, suffix, mode, exact) \
  inline OPWIRE_ONE OPWIRE_NAME(name, suffix)(T x) { \
    return OPWIRE_BITS(OPWIRE_ROUND(exact, mode));   \
  }
#define OPWIRE_FROM_ALL(name, T, exact)                                                       \
  OPWIRE_FROM(name, T, _rn, NEAREST, exact) OPWIRE_FROM(name, T, _rz, TO_ZERO, exact)         \
  OPWIRE_FROM(name, T, _rd, DOWN, exact) OPWIRE_FROM(name, T, _ru, UP, exact)
#define OPWIRE_TO(name, T, round) \
  inline T OPWIRE_NAME(__, name)(OPWIRE_ONE a) { \
    return opwire_sim::saturate<T>(round((float)a), false); \
  }
#define OPWIRE_INTEGER(name, T)                                          \
  OPWIRE_FROM_ALL(__##name##2, T, opwire_sim::round_to_odd(x))           \
  OPWIRE_TO(2##name##_rn, T, rint) OPWIRE_TO(2##name##_rz, T, trunc)     \
  OPWIRE_TO(2##name##_rd, T, floor) OPWIRE_TO(2##name##_ru, T, ceil)
OPWIRE_FROM_ALL(__float2, float, x)
OPWIRE_INTEGER(short, short) OPWIRE_INTEGER(ushort, unsigned short)
OPWIRE_INTEGER(int, int) OPWIRE_INTEGER(uint, unsigned)
OPWIRE_INTEGER(ll, long long) OPWIRE_INTEGER(ull, unsigned long long)
#undef OPWIRE_INTEGER

inline OPWIRE_TWO OPWIRE_NAME(make_, 2)(OPWIRE_ONE a, OPWIRE_ONE b) { return {a, b}; }
inline OPWIRE_TWO OPWIRE_NAME(__halves2, 2)(OPWIRE_ONE a, OPWIRE_ONE b) { return {a, b}; }
inline OPWIRE_TWO OPWIRE_NAME(__floats2, 2_rn)(float a, float b) { return {a, b}; }
inline OPWIRE_TWO OPWIRE_NAME(__float2, 2_rn)(float a) { return {a, a}; }
inline OPWIRE_TWO OPWIRE_NAME(__float22, 2_rn)(float2 a) { return {a.x, a.y}; }
inline float2 OPWIRE_NAME(__, 22float2)(OPWIRE_TWO a) { return {a.x, a.y}; }
inline OPWIRE_ONE OPWIRE_NAME(__low2, )(OPWIRE_TWO a) { return a.x; }
inline OPWIRE_ONE OPWIRE_NAME(__high2, )(OPWIRE_TWO a) { return a.y; }
inline OPWIRE_TWO OPWIRE_NAME(__low2, 2)(OPWIRE_TWO a) { return {a.x, a.x}; }
inline OPWIRE_TWO OPWIRE_NAME(__high2, 2)(OPWIRE_TWO a) { return {a.y, a.y}; }
inline OPWIRE_TWO OPWIRE_NAME(__lows2, 2)(OPWIRE_TWO a, OPWIRE_TWO b) { return {a.x, b.x}; }
inline OPWIRE_TWO OPWIRE_NAME(__highs2, 2)(OPWIRE_TWO a, OPWIRE_TWO b) { return {a.y, b.y}; }
inline OPWIRE_TWO __lowhigh2highlow(OPWIRE_TWO a) { return {a.y, a.x}; }
inline float __low2float(OPWIRE_TWO a) { return a.x; }
inline float __high2float(OPWIRE_TWO a) { return a.y; }

#define OPWIRE_UNARY(one, two, value)                                  \
  inline OPWIRE_ONE one(OPWIRE_ONE h) { float a = h; return value; }   \
  inline OPWIRE_TWO two(OPWIRE_TWO h) { return {one(h.x), one(h.y)}; }
#define OPWIRE_FUNCTION(name) OPWIRE_UNARY(h##name, h2##name, name##f(a))
OPWIRE_UNARY(__hneg, __hneg2, -a) OPWIRE_UNARY(__habs, __habs2, fabsf(a))
OPWIRE_UNARY(hrcp, h2rcp, 1 / a)
OPWIRE_FUNCTION(sqrt) OPWIRE_FUNCTION(rsqrt) OPWIRE_FUNCTION(sin) OPWIRE_FUNCTION(cos)
OPWIRE_FUNCTION(exp) OPWIRE_FUNCTION(exp2) OPWIRE_FUNCTION(exp10) OPWIRE_FUNCTION(tanh)
OPWIRE_FUNCTION(log) OPWIRE_FUNCTION(log2) OPWIRE_FUNCTION(log10)
OPWIRE_FUNCTION(ceil) OPWIRE_FUNCTION(floor) OPWIRE_FUNCTION(trunc) OPWIRE_FUNCTION(rint)

#define OPWIRE_BINARY(one, two, value)                                                    \
  inline OPWIRE_ONE one(OPWIRE_ONE g, OPWIRE_ONE h) { float a = g, b = h; return value; } \
  inline OPWIRE_TWO two(OPWIRE_TWO g, OPWIRE_TWO h) { return {one(g.x, h.x), one(g.y, h.y)}; }
#define OPWIRE_OPERATOR(T, sign, function)                        \
  inline T operator sign(T a, T b) { return function(a, b); }     \
  inline T& operator sign##=(T& a, T b) { return a = function(a, b); }
#define OPWIRE_ARITHMETIC(name, sign)                                        \
  OPWIRE_BINARY(name, name##2, a sign b)                                     \
  OPWIRE_BINARY(name##_rn, name##2_rn, a sign b)                             \
  OPWIRE_BINARY(name##_sat, name##2_sat, __saturatef(a sign b))              \
  OPWIRE_OPERATOR(OPWIRE_ONE, sign, name) OPWIRE_OPERATOR(OPWIRE_TWO, sign, name##2)
OPWIRE_ARITHMETIC(__hadd, +) OPWIRE_ARITHMETIC(__hsub, -) OPWIRE_ARITHMETIC(__hmul, *)
OPWIRE_BINARY(__hdiv, __h2div, a / b)
OPWIRE_OPERATOR(OPWIRE_ONE, /, __hdiv) OPWIRE_OPERATOR(OPWIRE_TWO, /, __h2div)
OPWIRE_BINARY(__hmax, __hmax2, fmaxf(a, b)) OPWIRE_BINARY(__hmin, __hmin2, fminf(a, b))
OPWIRE_BINARY(__hmax_nan, __hmax2_nan, a != a || b != b ? a + b : fmaxf(a, b))
OPWIRE_BINARY(__hmin_nan, __hmin2_nan, a != a || b != b ? a + b : fminf(a, b))
inline OPWIRE_ONE operator+(OPWIRE_ONE a) { return a; }
inline OPWIRE_ONE operator-(OPWIRE_ONE a) { return __hneg(a); }
inline OPWIRE_ONE& operator++(OPWIRE_ONE& a) { return a += 1; }
inline OPWIRE_ONE& operator--(OPWIRE_ONE& a) { return a -= 1; }
inline OPWIRE_ONE operator++(OPWIRE_ONE& a, int) { OPWIRE_ONE old = a; return ++a, old; }
inline OPWIRE_ONE operator--(OPWIRE_ONE& a, int) { OPWIRE_ONE old = a; return --a, old; }
inline OPWIRE_TWO operator+(OPWIRE_TWO a) { return a; }
inline OPWIRE_TWO operator-(OPWIRE_TWO a) { return __hneg2(a); }

#define OPWIRE_FUSED(suffix, value)                                               \
  inline OPWIRE_ONE __hfma##suffix(OPWIRE_ONE a, OPWIRE_ONE b, OPWIRE_ONE c) {    \
    double sum = (double)(float)a * (float)b + (float)c;                          \
    return value;                                                                 \
  }                                                                               \
  inline OPWIRE_TWO __hfma2##suffix(OPWIRE_TWO a, OPWIRE_TWO b, OPWIRE_TWO c) {   \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)};        \
  }
OPWIRE_FUSED(, sum) OPWIRE_FUSED(_relu, sum < 0 ? 0 : sum)
OPWIRE_FUSED(_sat, sum > 0 ? (sum < 1 ? sum : 1) : 0)

#define OPWIRE_TEST(name, test)                                                            \
  inline bool __h##name(OPWIRE_ONE g, OPWIRE_ONE h) { float a = g, b = h; return test; }   \
  inline OPWIRE_TWO __h##name##2(OPWIRE_TWO g, OPWIRE_TWO h) {                             \
    return {(float)__h##name(g.x, h.x), (float)__h##name(g.y, h.y)};                       \
  }                                                                                        \
  inline bool __hb##name##2(OPWIRE_TWO g, OPWIRE_TWO h) {                                  \
    return __h##name(g.x, h.x) && __h##name(g.y, h.y);                                     \
  }
#define OPWIRE_COMPARISON(name, sign)                                                  \
  OPWIRE_TEST(name, a == a && b == b && a sign b)                                      \
  OPWIRE_TEST(name##u, a != a || b != b || a sign b)                                   \
  inline bool operator sign(OPWIRE_TWO a, OPWIRE_TWO b) { return __hb##name##2(a, b); } \
  inline bool operator sign(OPWIRE_ONE a, OPWIRE_ONE b) { return (float)a sign (float)b; }
OPWIRE_COMPARISON(eq, ==) OPWIRE_COMPARISON(ne, !=) OPWIRE_COMPARISON(lt, <)
OPWIRE_COMPARISON(le, <=) OPWIRE_COMPARISON(gt, >) OPWIRE_COMPARISON(ge, >=)
inline bool __hisnan(OPWIRE_ONE a) { return isnan((float)a); }
inline int __hisinf(OPWIRE_ONE a) { return isinf((float)a) ? ((float)a < 0 ? -1 : 1) : 0; }
inline OPWIRE_TWO __hisnan2(OPWIRE_TWO a) { return {(float)__hisnan(a.x), (float)__hisnan(a.y)}; }

OPWIRE_SIM_HINTED(OPWIRE_ONE) OPWIRE_SIM_HINTED(OPWIRE_TWO)
OPWIRE_SIM_SHUFFLES(OPWIRE_ONE)
OPWIRE_SIM_SHUFFLES(OPWIRE_TWO)
OPWIRE_SIM_ATOMIC(atomicAdd, OPWIRE_ONE, old + value)
OPWIRE_SIM_ATOMIC(atomicAdd, OPWIRE_TWO, old + value)

#undef OPWIRE_ONE
#undef OPWIRE_TWO
#undef OPWIRE_RAW
#undef OPWIRE_RAW_TWO
#undef OPWIRE_NAME
#undef OPWIRE_FRACTION
#undef OPWIRE_WIDEN
