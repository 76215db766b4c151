// Leaves a kernel's parameter types in the binary as bytes, where `user/signature.py` finds them
// without loading it. It comes before the user's source, out of reach of its macros, and must
// stay valid C++11.

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e5m2;
namespace c10 { struct Half; struct BFloat16; struct Float8_e4m3fn; struct Float8_e5m2; }
namespace at {
template <class, size_t, template <class> class, class> struct GenericPackedTensorAccessor;
}

namespace opwire_signature {
// Kinds: b bool, i signed, u unsigned, f float, h bfloat16, 4 and 5 float8 with so many bits of
// exponent, p pointer, r raw bytes, s struct.
template <char K, unsigned S, unsigned L = 1> struct Is {
  static constexpr char kind = K;
  static constexpr unsigned size = S, lanes = L;
};
template <class T, bool = __is_enum(T)> struct Other : Is<'s', sizeof(T)> {};
template <class T> struct Other<T, true> : Is<'i', sizeof(T)> {};

template <class T> struct Element : Other<T> {};
template <class T> struct Element<T*> : Is<'p', 8> {};
template <class T, size_t N> struct Element<T[N]> : Element<T> {};
#define OPWIRE_ELEMENT(T, ...) template <> struct Element<T> : Is<__VA_ARGS__> {};
#define OPWIRE_FAMILY(T, name, kind)                                                     \
  OPWIRE_ELEMENT(T, kind, sizeof(T)) OPWIRE_ELEMENT(name##2, kind, sizeof(T), 2)         \
  OPWIRE_ELEMENT(name##3, kind, sizeof(T), 3) OPWIRE_ELEMENT(name##4, kind, sizeof(T), 4)
OPWIRE_ELEMENT(void, 'r', 1) OPWIRE_ELEMENT(char, 'r', 1) OPWIRE_ELEMENT(bool, 'b', 1)
OPWIRE_FAMILY(signed char, char, 'i') OPWIRE_FAMILY(unsigned char, uchar, 'u')
OPWIRE_FAMILY(short, short, 'i') OPWIRE_FAMILY(unsigned short, ushort, 'u')
OPWIRE_FAMILY(int, int, 'i') OPWIRE_FAMILY(unsigned, uint, 'u') OPWIRE_FAMILY(float, float, 'f')
OPWIRE_ELEMENT(long, 'i', 8) OPWIRE_ELEMENT(unsigned long, 'u', 8)
OPWIRE_ELEMENT(long long, 'i', 8) OPWIRE_ELEMENT(unsigned long long, 'u', 8)
OPWIRE_ELEMENT(double, 'f', 8) OPWIRE_ELEMENT(double2, 'f', 8, 2)
OPWIRE_ELEMENT(__half, 'f', 2) OPWIRE_ELEMENT(__half2, 'f', 2, 2)
OPWIRE_ELEMENT(__nv_bfloat16, 'h', 2) OPWIRE_ELEMENT(__nv_bfloat162, 'h', 2, 2)
OPWIRE_ELEMENT(c10::Half, 'f', 2) OPWIRE_ELEMENT(c10::BFloat16, 'h', 2)
OPWIRE_ELEMENT(c10::Float8_e4m3fn, '4', 1) OPWIRE_ELEMENT(c10::Float8_e5m2, '5', 1)
OPWIRE_ELEMENT(__nv_fp8_e4m3, '4', 1) OPWIRE_ELEMENT(__nv_fp8_e5m2, '5', 1)
OPWIRE_ELEMENT(__nv_fp8x2_e4m3, '4', 1, 2) OPWIRE_ELEMENT(__nv_fp8x2_e5m2, '5', 1, 2)
OPWIRE_ELEMENT(__nv_fp8x4_e4m3, '4', 1, 4) OPWIRE_ELEMENT(__nv_fp8x4_e5m2, '5', 1, 4)

// Passings: v by value, w pointer, c pointer to const.
template <char P, class T> struct Passed : Element<T> {
  static constexpr char passing = P;
  static constexpr unsigned short rank = 0, index_size = 0;
};
template <class T> struct Parameter : Passed<'v', T> {};
template <class T> struct Parameter<T*> : Passed<'w', T> {};
template <class T> struct Parameter<volatile T*> : Passed<'w', T> {};
template <class T> struct Parameter<const T*> : Passed<'c', T> {};
template <class T> struct Parameter<const volatile T*> : Passed<'c', T> {};
template <class T, size_t N, template <class> class Traits, class Index>
struct Parameter<at::GenericPackedTensorAccessor<T, N, Traits, Index>> : Parameter<T*> {
  static constexpr unsigned short rank = N, index_size = sizeof(Index);
};

struct Record {
  char passing, kind;
  unsigned short lanes;
  unsigned size;
  unsigned short rank, index_size;
};
template <class Function> struct OpwireTable;
template <class... P> struct OpwireTable<void (*)(P...)> {
  struct OpwireBytes { unsigned long long mark[2]; Record records[sizeof...(P) + 1]; };
  __device__ static constexpr OpwireBytes opwire_bytes() {
    return {{0x9d3c51a7e1b04f26ULL, 0x47c8e20b6a95d3f1ULL},
            {{Parameter<P>::passing, Parameter<P>::kind, Parameter<P>::lanes,
              Parameter<P>::size, Parameter<P>::rank, Parameter<P>::index_size}..., {}}};
  }
};
}  // namespace opwire_signature

#ifdef __CUDACC_RTC__
#define OPWIRE_KEEP __device__
#else
#define OPWIRE_KEEP __attribute__((visibility("default")))
#endif
#define OPWIRE_SIGNATURE(...)                                                    \
  typedef opwire_signature::OpwireTable<decltype(&__VA_ARGS__)> OpwireKernel;    \
  OPWIRE_KEEP OpwireKernel::OpwireBytes opwire_parameters = OpwireKernel::opwire_bytes();
