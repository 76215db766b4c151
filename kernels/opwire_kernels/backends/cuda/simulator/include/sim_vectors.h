// CUDA's vector types, with its alignments, so that a misaligned load is caught here too.
#pragma once

// Clang checks no alignment in an assignment that it supplies itself.
#ifdef __clang__
#define OPWIRE_SIM_ASSIGN(V) \
  V& operator=(const V& from) { return *(V*)__builtin_memcpy((void*)this, &from, sizeof from); }
#else
#define OPWIRE_SIM_ASSIGN(V)
#endif

#define OPWIRE_SIM_VECTORS(name, T)                                                  \
  struct name##1 { T x; };                                                           \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; OPWIRE_SIM_ASSIGN(name##2) };      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 {                       \
    T x, y, z, w;                                                                    \
    OPWIRE_SIM_ASSIGN(name##4)                                                       \
  };                                                                                 \
  inline name##1 make_##name##1(T x) { return {x}; }                                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define OPWIRE_SIM_ALL_VECTORS(name, T) struct name##3 { T x, y, z; }; OPWIRE_SIM_VECTORS(name, T)

OPWIRE_SIM_ALL_VECTORS(char, signed char)
OPWIRE_SIM_ALL_VECTORS(uchar, unsigned char)
OPWIRE_SIM_ALL_VECTORS(short, short)
OPWIRE_SIM_ALL_VECTORS(ushort, unsigned short)
OPWIRE_SIM_ALL_VECTORS(int, int)
OPWIRE_SIM_VECTORS(uint, unsigned)
OPWIRE_SIM_ALL_VECTORS(long, long)
OPWIRE_SIM_ALL_VECTORS(ulong, unsigned long)
OPWIRE_SIM_ALL_VECTORS(longlong, long long)
OPWIRE_SIM_ALL_VECTORS(ulonglong, unsigned long long)
OPWIRE_SIM_ALL_VECTORS(float, float)
OPWIRE_SIM_ALL_VECTORS(double, double)

// Cache hints mean nothing here. CUDA has them for numbers, and for some vectors.
namespace opwire_sim {
template <class T> struct TakesHints {
  static constexpr bool yes = !__is_class(T) && !__is_union(T);
};
template <> struct TakesHints<bool> { static constexpr bool yes = false; };
template <class T> struct TakesHints<T*> : TakesHints<bool> {};
}  // namespace opwire_sim
#define OPWIRE_SIM_HINTED(T) template <> struct opwire_sim::TakesHints<T> : TakesHints<int> {};
#define OPWIRE_SIM_HINTED_VECTORS(name) OPWIRE_SIM_HINTED(name##2) OPWIRE_SIM_HINTED(name##4)
OPWIRE_SIM_HINTED_VECTORS(char) OPWIRE_SIM_HINTED_VECTORS(uchar) OPWIRE_SIM_HINTED_VECTORS(short)
OPWIRE_SIM_HINTED_VECTORS(ushort) OPWIRE_SIM_HINTED_VECTORS(int) OPWIRE_SIM_HINTED_VECTORS(uint)
OPWIRE_SIM_HINTED_VECTORS(float)
OPWIRE_SIM_HINTED(longlong2) OPWIRE_SIM_HINTED(ulonglong2) OPWIRE_SIM_HINTED(double2)

#define OPWIRE_SIM_CHECK_HINT(name) \
  static_assert(opwire_sim::TakesHints<T>::yes, "CUDA has no " #name " for this type");
#define OPWIRE_SIM_LOAD(name) \
  template <class T> inline T name(const T* at) { OPWIRE_SIM_CHECK_HINT(name) return *at; }
OPWIRE_SIM_LOAD(__ldg) OPWIRE_SIM_LOAD(__ldca) OPWIRE_SIM_LOAD(__ldcg)
OPWIRE_SIM_LOAD(__ldcs) OPWIRE_SIM_LOAD(__ldlu) OPWIRE_SIM_LOAD(__ldcv)
#define OPWIRE_SIM_STORE(name) \
  template <class T> inline void name(T* at, typename opwire_sim::Same<T>::Type v) { \
    OPWIRE_SIM_CHECK_HINT(name) *at = v;                                             \
  }
OPWIRE_SIM_STORE(__stwb) OPWIRE_SIM_STORE(__stcg) OPWIRE_SIM_STORE(__stcs) OPWIRE_SIM_STORE(__stwt)
