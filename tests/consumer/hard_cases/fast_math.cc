// A host built with -ffast-math. The argument checks are compiled here, and the kernels in the library.
// Values are made and compared as bits, since this file may assume that no NaN or infinity exists.
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "tkern/tkern.h"

namespace {

constexpr uint32_t kNan = 0x7FC00000, kMinusInfinity = 0xFF800000, kFive = 0x40A00000;

void set_bits(float& value, uint32_t bits) {
  const volatile uint32_t hidden = bits;
  bits = hidden;
  std::memcpy(&value, &bits, sizeof(bits));
}

uint32_t bits_of(const float& value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

tkern::Status check() {
  float q[] = {1}, k[] = {0, 0}, v[] = {5, 7}, mask[] = {0, 0}, out[] = {1}, log_sum_exp[] = {0};
  const tkern::ScratchBuffer scratch(tkern::attention_scratch_bytes({1, 1, 2, 1, 1}));
  tkern::AttentionOptions options;
  options.mask = tkern::view(mask, 2);
  options.log_sum_exp = tkern::view(log_sum_exp, 1, 1, 1);
  const auto attend = [&] {
    return tkern::attention(tkern::view(q, 1, 1, 1, 1), tkern::view(k, 1, 1, 2, 1),
                            tkern::view(v, 1, 1, 2, 1), tkern::view(out, 1, 1, 1, 1), scratch, options);
  };

  set_bits(k[1], kNan);
  set_bits(mask[1], kMinusInfinity);
  TKERN_TRY(attend());
  TKERN_REQUIRE(bits_of(out[0]) == kFive, "a masked NaN key gave %g", out[0]);

  set_bits(mask[0], kMinusInfinity);
  TKERN_TRY(attend());
  TKERN_REQUIRE(bits_of(out[0]) == 0 && bits_of(log_sum_exp[0]) == kMinusInfinity,
                "a row with no visible key gave %g and %g", out[0], log_sum_exp[0]);

  set_bits(options.scale.emplace(), kNan);
  TKERN_REQUIRE(!attend().ok(), "a NaN scale was accepted");
  options.scale = 1.0F;
  set_bits(options.softcap, kNan);
  TKERN_REQUIRE(!attend().ok(), "a NaN soft cap was accepted");

  float x[] = {1e20F, 1e20F};
  const float gain[] = {5, 5};
  tkern::NormOptions norm;
  TKERN_TRY(tkern::rms_norm(tkern::view(x, 2), tkern::view(gain, 2), tkern::view(x, 2), norm));
  TKERN_REQUIRE(bits_of(x[0]) - (kFive - 2) <= 4, "squares that overflow gave %g", x[0]);
  set_bits(norm.eps, kNan);
  TKERN_REQUIRE(!tkern::rms_norm(tkern::view(x, 2), tkern::view(gain, 2), tkern::view(x, 2), norm).ok(),
                "a NaN eps was accepted");
  return {};
}

}  // namespace

int main() {
  const tkern::Status status = check();
  std::puts(status.message());
  return status.ok() ? 0 : 1;
}
