// The simulator's cuda::std: what both devices offer of std, and the operators that CUB takes.
#pragma once

#define OPWIRE_SIM_OPERATOR(name, value)                                                    \
  template <class T = void> struct name {                                                   \
    T operator()(const T& a, const T& b) const { return value; }                            \
  };                                                                                        \
  template <> struct name<void> {                                                           \
    template <class A, class B> auto operator()(const A& a, const B& b) const { return value; } \
  };

namespace std {}
namespace cuda {
OPWIRE_SIM_OPERATOR(maximum, a < b ? b : a) OPWIRE_SIM_OPERATOR(minimum, b < a ? b : a)
namespace std {
using namespace ::std;
OPWIRE_SIM_OPERATOR(plus, a + b) OPWIRE_SIM_OPERATOR(multiplies, a * b)
}  // namespace std
}  // namespace cuda
