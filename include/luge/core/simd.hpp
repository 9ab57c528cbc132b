#pragma once

#include <cstdint>

namespace luge {

/// Instruction sets, selected at run time. `baseline` is the compilation target: NEON on Arm.
enum class Simd : std::uint8_t { baseline, avx2, avx512 };

/// The active instruction set: the processor's highest, unless `LUGE_SIMD` or `limit_simd` limits it.
Simd simd();

/// Limits the instruction set to `highest`. Must not be called while another thread runs ops.
void limit_simd(Simd highest);

namespace detail {
#ifdef __clang__
#define LUGE_VECTORIZED gnu::flatten, clang::min_vector_width(512)
#else  // at -O2, g++ otherwise does not vectorize a loop with an unknown trip count
#define LUGE_VECTORIZED gnu::flatten, gnu::optimize("vect-cost-model=dynamic")
#endif
#ifdef __x86_64__
[[LUGE_VECTORIZED, gnu::target("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma")]] void run_avx512(auto body) { body(); }
[[LUGE_VECTORIZED, gnu::target("avx2,fma")]] void run_avx2(auto body) { body(); }
#endif
[[LUGE_VECTORIZED]] void run_baseline(auto body) { body(); }
#undef LUGE_VECTORIZED
}  // namespace detail

/// Runs `body`, a scalar loop, vectorized for the active instruction set.
/// It replaces `target_clones`, which clang does not allow on templates. Capture by value, so that nothing aliases.
void vectorized(const auto& body) {
#ifdef __x86_64__
  const Simd level = simd();
  if (level == Simd::avx512) return detail::run_avx512(body);
  if (level == Simd::avx2) return detail::run_avx2(body);
#endif
  detail::run_baseline(body);
}

/// Flushes denormal numbers to zero for the duration of a scope, on this thread and in its parallel tasks.
/// Decaying optimizer state becomes denormal, which makes arithmetic a hundred times slower on many processors.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t previous_;
};

namespace detail {
/// This thread's floating-point control register.
std::uint64_t get_float_mode();
void set_float_mode(std::uint64_t mode);
}  // namespace detail

}  // namespace luge
