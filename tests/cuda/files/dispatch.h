#pragma once
#include <torch/all.h>

#ifndef USE_ROCM
  #include <cub/cub.cuh>
  #define READ_ONLY(at) __ldg(at)
#else
  #include <hipcub/hipcub.hpp>
  #define READ_ONLY(at) *(at)
#endif

#if CUB_VERSION >= 200800
  #include <cuda/std/functional>
using Add = cuda::std::plus<>;
#else
using Add = cub::Sum;
#endif

#define FLOAT_CASES(...) \
  AT_DISPATCH_CASE(at::ScalarType::Float, __VA_ARGS__) AT_DISPATCH_CASE(at::ScalarType::Half, __VA_ARGS__)
#define DISPATCH_FLOATS(TYPE, NAME, ...) AT_DISPATCH_SWITCH(TYPE, NAME, FLOAT_CASES(__VA_ARGS__))

template <class T> struct Wide { using type = float; };
template <> struct Wide<double> { using type = double; };
template <> struct Wide<c10::complex<float>> { using type = c10::complex<float>; };
