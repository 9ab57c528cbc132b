#include <algorithm>
#include <cstdlib>
#include <string_view>

#include <luge/core/error.hpp>
#include <luge/core/simd.hpp>

namespace luge {
namespace {

Simd detect_simd() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Simd::baseline;
  }
  const bool has_avx512 =
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? Simd::avx512 : Simd::avx2;
#else
  return Simd::baseline;
#endif
}

Simd read_environment_limit() {
  const char* setting = std::getenv("LUGE_SIMD");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name == "baseline") return Simd::baseline;
  if (name == "avx2") return Simd::avx2;
  require(name.empty() || name == "avx512", "LUGE_SIMD must be baseline, avx2 or avx512, got \"{}\"", name);
  return Simd::avx512;
}

Simd& get_active_simd() {
  static Simd level = std::min(detect_simd(), read_environment_limit());
  return level;
}

}  // namespace

Simd simd() { return get_active_simd(); }

void limit_simd(Simd highest) { get_active_simd() = std::min(detect_simd(), highest); }

#ifdef __x86_64__
constexpr std::uint64_t flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero
std::uint64_t detail::get_float_mode() { return __builtin_ia32_stmxcsr() & ~0x3FU; }  // without the sticky flags
void detail::set_float_mode(std::uint64_t mode) {
  if (mode != get_float_mode()) __builtin_ia32_ldmxcsr(mode | (__builtin_ia32_stmxcsr() & 0x3FU));
}
#elif defined(__aarch64__)
constexpr std::uint64_t flush_bits = 1U << 24;  // FPCR: flush to zero
std::uint64_t detail::get_float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void detail::set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t flush_bits = 0;
std::uint64_t detail::get_float_mode() { return 0; }
void detail::set_float_mode(std::uint64_t /*mode*/) {}
#endif

FlushDenormals::FlushDenormals() : previous_(detail::get_float_mode()) {
  detail::set_float_mode(previous_ | flush_bits);
}

FlushDenormals::~FlushDenormals() { detail::set_float_mode(previous_); }

}  // namespace luge
