// The part of namespace std that kernels commonly use. It must stay valid C++11.

namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t;
using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t;
using ::size_t; using ::ptrdiff_t; using ::intptr_t; using ::uintptr_t;
using ::abs; using ::fabs; using ::fmax; using ::fmin; using ::fma; using ::fmod;
using ::remainder; using ::copysign; using ::ldexp; using ::frexp; using ::nextafter;
using ::ceil; using ::floor; using ::trunc; using ::round; using ::rint; using ::nearbyint;
using ::sqrt; using ::cbrt; using ::hypot; using ::pow; using ::erf; using ::erfc;
using ::exp; using ::exp2; using ::expm1; using ::log; using ::log2; using ::log10; using ::log1p;
using ::sin; using ::cos; using ::tan; using ::asin; using ::acos; using ::atan; using ::atan2;
using ::sinh; using ::cosh; using ::tanh; using ::asinh; using ::acosh; using ::atanh;
using ::lgamma; using ::tgamma; using ::isnan; using ::isinf; using ::isfinite; using ::signbit;
using ::fabsf; using ::fmaxf; using ::fminf; using ::fmaf; using ::ceilf; using ::floorf;
using ::sqrtf; using ::powf; using ::erff; using ::expf; using ::expm1f; using ::logf;
using ::log1pf; using ::sinf; using ::cosf; using ::tanhf;
using ::exp2f; using ::log2f; using ::roundf; using ::rintf; using ::nearbyintf; using ::truncf;
using ::copysignf; using ::fmodf; using ::lrint; using ::lround; using ::llrint; using ::modf;
using ::memcpy; using ::memset; using ::printf;
using opwire_twins::min; using opwire_twins::max;

template <class T> __device__ constexpr const T& min(const T& a, const T& b) {
  return b < a ? b : a;
}
template <class T> __device__ constexpr const T& max(const T& a, const T& b) {
  return a < b ? b : a;
}
template <class T> __device__ constexpr T opwire_best(const T* at, size_t count, bool most) {
  return count == 1 ? *at
         : most     ? max(*at, opwire_best(at + 1, count - 1, most))
                    : min(*at, opwire_best(at + 1, count - 1, most));
}
template <class T, size_t N> __device__ constexpr T min(const T (&all)[N]) {
  return opwire_best(all, N, false);
}
template <class T, size_t N> __device__ constexpr T max(const T (&all)[N]) {
  return opwire_best(all, N, true);
}
template <class T> __device__ constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}
template <class T> __device__ void swap(T& a, T& b) {
  T kept = a;
  a = b, b = kept;
}

template <class T, T V> struct integral_constant {
  static constexpr T value = V;
  __device__ constexpr operator T() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <bool, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool C, class A, class B> using conditional_t = typename conditional<C, A, B>::type;
template <bool C, class T = void> using enable_if_t = typename enable_if<C, T>::type;

#define OPWIRE_REMOVES(name, from)                             \
  template <class T> struct name { typedef T type; };          \
  template <class T> struct name<from> { typedef T type; };    \
  template <class T> using name##_t = typename name<T>::type;
OPWIRE_REMOVES(remove_const, const T) OPWIRE_REMOVES(remove_volatile, volatile T)
OPWIRE_REMOVES(remove_reference, T&)
template <class T> struct remove_reference<T&&> { typedef T type; };
OPWIRE_REMOVES(remove_pointer, T*)
template <class T> struct remove_cv : remove_const<remove_volatile_t<T>> {};
template <class T> using remove_cv_t = typename remove_cv<T>::type;
template <class T> __device__ T opwire_decayed(T);
template <class T> __device__ T&& declval();
template <class T> struct decay { typedef decltype(opwire_decayed(declval<T>())) type; };
template <class T> using decay_t = typename decay<T>::type;
// NVRTC has these two built in.
#ifndef __CUDACC_RTC__
template <class T> __device__ constexpr remove_reference_t<T>&& move(T&& x) {
  return static_cast<remove_reference_t<T>&&>(x);
}
template <class T> __device__ constexpr T&& forward(remove_reference_t<T>& x) {
  return static_cast<T&&>(x);
}
#endif

template <class A, class B> struct is_same : false_type {};
template <class A> struct is_same<A, A> : true_type {};
template <class T, class... Listed> struct opwire_among : false_type {};
template <class T, class First, class... Rest> struct opwire_among<T, First, Rest...>
    : bool_constant<is_same<remove_cv_t<T>, First>::value || opwire_among<T, Rest...>::value> {};
template <class T> struct is_floating_point : opwire_among<T, float, double> {};
template <class T> struct is_signed
    : opwire_among<T, char, int8_t, short, int, long, long long, float, double> {};
template <class T> struct is_unsigned
    : opwire_among<T, bool, uint8_t, uint16_t, unsigned, unsigned long, uint64_t> {};
template <class T> struct is_arithmetic
    : bool_constant<is_signed<T>::value || is_unsigned<T>::value> {};
template <class T> struct is_integral
    : bool_constant<is_arithmetic<T>::value && !is_floating_point<T>::value> {};
template <class T> struct is_pointer
    : bool_constant<!is_same<remove_cv_t<T>, remove_pointer_t<remove_cv_t<T>>>::value> {};
template <class T> struct is_void : is_same<remove_cv_t<T>, void> {};
template <class T> struct is_const : is_same<T, const T> {};
template <class T> struct is_enum : bool_constant<__is_enum(T)> {};
template <class T> struct is_class : bool_constant<__is_class(T)> {};
template <class T> struct is_pod : bool_constant<__is_pod(T)> {};
template <class T> struct is_trivially_copyable : bool_constant<__is_trivially_copyable(T)> {};
template <class A, class B> struct is_base_of : bool_constant<__is_base_of(A, B)> {};
template <class T> struct is_trivial : bool_constant<__is_trivial(T)> {};
template <class T> struct is_standard_layout : bool_constant<__is_standard_layout(T)> {};
template <class T> struct is_empty : bool_constant<__is_empty(T)> {};
template <class T> struct is_reference : bool_constant<!is_same<T, remove_reference_t<T>>::value> {};
template <class T> struct is_fundamental
    : bool_constant<is_arithmetic<T>::value || is_void<T>::value> {};
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};
template <class T> struct underlying_type { typedef __underlying_type(T) type; };
template <class T> using underlying_type_t = typename underlying_type<T>::type;
template <class To> __device__ true_type opwire_takes(To, int);
template <class To> __device__ false_type opwire_takes(...);
template <class From, class To> struct is_convertible
    : decltype(opwire_takes<To>(declval<From>(), 0)) {};
template <class T> struct negation : bool_constant<!T::value> {};
template <class...> struct conjunction : true_type {};
template <class First, class... Rest> struct conjunction<First, Rest...>
    : conditional_t<bool(First::value), conjunction<Rest...>, false_type> {};
template <class...> struct disjunction : false_type {};
template <class First, class... Rest> struct disjunction<First, Rest...>
    : conditional_t<bool(First::value), true_type, disjunction<Rest...>> {};
template <size_t Bytes, size_t Alignment = 16> struct aligned_storage {
  struct alignas(Alignment) type { unsigned char bytes[Bytes]; };
};
template <size_t Bytes, size_t Alignment = 16>
using aligned_storage_t = typename aligned_storage<Bytes, Alignment>::type;

template <class T> struct make_signed;
template <class T> struct make_unsigned;
#define OPWIRE_SIGNS(T, Plain)                                        \
  template <> struct make_signed<T> { typedef signed Plain type; };   \
  template <> struct make_unsigned<T> { typedef unsigned Plain type; };
#define OPWIRE_BOTH_SIGNS(T) OPWIRE_SIGNS(signed T, T) OPWIRE_SIGNS(unsigned T, T)
OPWIRE_SIGNS(char, char) OPWIRE_BOTH_SIGNS(char) OPWIRE_BOTH_SIGNS(short) OPWIRE_BOTH_SIGNS(int)
OPWIRE_BOTH_SIGNS(long) OPWIRE_BOTH_SIGNS(long long)
template <class T> using make_signed_t = typename make_signed<T>::type;
template <class T> using make_unsigned_t = typename make_unsigned<T>::type;

template <class T, T... I> struct integer_sequence {
  __device__ static constexpr size_t size() { return sizeof...(I); }
};
template <class T, size_t N, T... I> struct opwire_count : opwire_count<T, N - 1, N - 1, I...> {};
template <class T, T... I> struct opwire_count<T, 0, I...> {
  typedef integer_sequence<T, I...> type;
};
template <class T, T N> using make_integer_sequence = typename opwire_count<T, N>::type;
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;

template <class...> using void_t = void;
template <class A, class B> struct common_type
    : decay<decltype(true ? declval<A>() : declval<B>())> {};
template <class A, class B> using common_type_t = typename common_type<A, B>::type;
typedef decltype(nullptr) nullptr_t;
#if __cplusplus >= 201402L
template <class A, class B> constexpr bool is_base_of_v = is_base_of<A, B>::value;
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;
#define OPWIRE_VALUE(name) template <class T> constexpr bool name##_v = name<T>::value;
OPWIRE_VALUE(is_floating_point) OPWIRE_VALUE(is_signed) OPWIRE_VALUE(is_unsigned)
OPWIRE_VALUE(is_arithmetic) OPWIRE_VALUE(is_integral) OPWIRE_VALUE(is_pointer)
OPWIRE_VALUE(is_void) OPWIRE_VALUE(is_const) OPWIRE_VALUE(is_enum) OPWIRE_VALUE(is_class)
OPWIRE_VALUE(is_pod) OPWIRE_VALUE(is_trivially_copyable) OPWIRE_VALUE(is_trivial)
OPWIRE_VALUE(is_standard_layout) OPWIRE_VALUE(is_empty) OPWIRE_VALUE(is_reference)
OPWIRE_VALUE(is_fundamental) OPWIRE_VALUE(negation)
template <class A, class B> constexpr bool is_convertible_v = is_convertible<A, B>::value;
template <class... T> constexpr bool conjunction_v = conjunction<T...>::value;
template <class... T> constexpr bool disjunction_v = disjunction<T...>::value;
template <class T> constexpr size_t alignment_of_v = alignof(T);
#endif

template <class A, class B> struct pair {
  A first;
  B second;
  pair() = default;
  __device__ constexpr pair(const A& a, const B& b) : first(a), second(b) {}
};
template <class A, class B> __device__ constexpr pair<A, B> make_pair(A a, B b) { return {a, b}; }

template <class T, size_t N> struct array {
  typedef T value_type;
  T opwire_items[N];
  __device__ constexpr size_t size() const { return N; }
  __device__ constexpr const T& operator[](size_t i) const { return opwire_items[i]; }
  __device__ constexpr const T* data() const { return opwire_items; }
  __device__ constexpr const T* begin() const { return opwire_items; }
  __device__ constexpr const T* end() const { return opwire_items + N; }
  __device__ T& operator[](size_t i) { return opwire_items[i]; }
  __device__ T* data() { return opwire_items; }
  __device__ T* begin() { return opwire_items; }
  __device__ T* end() { return opwire_items + N; }
  __device__ void fill(const T& value) { for (T& item : opwire_items) item = value; }
};

template <class T> struct numeric_limits;
#define OPWIRE_LIMITS(T, least, smallest, most, step, infinite, nan) \
  template <> struct numeric_limits<T> {                             \
    static constexpr bool is_integer = is_integral<T>::value;        \
    static constexpr bool is_signed = std::is_signed<T>::value;      \
    static constexpr bool has_infinity = !is_integer;                \
    static constexpr int digits = is_integer ? 8 * sizeof(T) - is_signed \
        : sizeof(T) == 4 ? FLT_MANT_DIG : DBL_MANT_DIG;              \
    __device__ static constexpr T lowest() { return least; }         \
    __device__ static constexpr T min() { return smallest; }         \
    __device__ static constexpr T max() { return most; }             \
    __device__ static constexpr T epsilon() { return step; }         \
    __device__ static constexpr T infinity() { return infinite; }    \
    __device__ static constexpr T quiet_NaN() { return nan; }        \
  };
#define OPWIRE_INTEGER_LIMITS(T, least, most) OPWIRE_LIMITS(T, least, least, most, 0, 0, 0)
OPWIRE_LIMITS(float, -FLT_MAX, FLT_MIN, FLT_MAX, FLT_EPSILON, INFINITY, NAN)
OPWIRE_LIMITS(double, -DBL_MAX, DBL_MIN, DBL_MAX, DBL_EPSILON, HUGE_VAL, NAN)
OPWIRE_INTEGER_LIMITS(int8_t, INT8_MIN, INT8_MAX)
OPWIRE_INTEGER_LIMITS(int16_t, INT16_MIN, INT16_MAX)
OPWIRE_INTEGER_LIMITS(int32_t, INT32_MIN, INT32_MAX)
OPWIRE_INTEGER_LIMITS(int64_t, INT64_MIN, INT64_MAX)
OPWIRE_INTEGER_LIMITS(long, LONG_MIN, LONG_MAX)
OPWIRE_INTEGER_LIMITS(uint8_t, 0, UINT8_MAX)
OPWIRE_INTEGER_LIMITS(uint16_t, 0, UINT16_MAX)
OPWIRE_INTEGER_LIMITS(uint32_t, 0, UINT32_MAX)
OPWIRE_INTEGER_LIMITS(uint64_t, 0, UINT64_MAX)
OPWIRE_INTEGER_LIMITS(unsigned long, 0, ULONG_MAX)
}  // namespace std
