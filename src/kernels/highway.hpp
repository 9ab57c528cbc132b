// Compiles a kernel file once per instruction set. The file includes this header, defines HWY_TARGET_INCLUDE as its own
// path, includes <hwy/foreach_target.h>, and uses LUGE_EXPORT_KERNELS in its HWY_ONCE section.
#pragma once

#ifdef __x86_64__
// Targets that luge::Simd does not list would only add build time.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

#include <hwy/detect_targets.h>

#include <luge/core/simd.hpp>

#if HWY_TARGETS & HWY_AVX3
#define LUGE_IF_AVX512(...) ::luge::simd() == ::luge::Simd::avx512 ? N_AVX3::__VA_ARGS__:
#else
#define LUGE_IF_AVX512(...)
#endif

#if HWY_TARGETS & HWY_AVX2
#define LUGE_IF_AVX2(...) ::luge::simd() == ::luge::Simd::avx2 ? N_AVX2::__VA_ARGS__:
#else
#define LUGE_IF_AVX2(...)
#endif

// Follows luge::simd(). Highway's own dispatch has one process-wide setting, which belongs to the host program.
#define LUGE_DISPATCH(call) (LUGE_IF_AVX512(call) LUGE_IF_AVX2(call) HWY_STATIC_DISPATCH(call))

// Defines `accessor<T>()`, for float and double, to return the `kernel_table<T>` of the active instruction set.
// Each file's `kernel_table` must be static, or the linker would merge them into one symbol.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define LUGE_EXPORT_KERNELS(Table, accessor) \
  namespace luge::kernels {                  \
  template <class T>                         \
  const Table<T>& accessor() {               \
    return LUGE_DISPATCH(kernel_table<T>);   \
  }                                          \
  template const Table<float>& accessor();   \
  template const Table<double>& accessor();  \
  }
// NOLINTEND(bugprone-macro-parentheses)
