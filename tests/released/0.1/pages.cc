// Pages that release 0.1 encoded still decode to the same values, and attention still reads them.
//
// pages.txt has a record for each format: its number, the page's bytes in hexadecimal, and its values.
#include <cmath>
#include <cstdio>
#include <vector>

#include "expect.h"
#include "tkern/attention.h"
#include "tkern/kv_cache.h"

using namespace tkern;

namespace {

constexpr size_t kHeads = 2, kSlots = 2, kDim = 40;  // a whole group and a padded one
const float kFp8Scales[kHeads] = {0.5F, 3.0F};

void check_page(Format format, const std::vector<unsigned char>& bytes, const std::vector<float>& values) {
  const ConstAnyView page = view(bytes.data(), format, 1, kHeads, kSlots, kDim);
  const auto scales = view(kFp8Scales, kHeads);
  std::vector<float> decoded(values.size());
  EXPECT_OK(convert(page, view(decoded.data(), 1, kHeads, kSlots, kDim), {scales}));
  EXPECT(decoded == values);

  std::vector<float> rows(kHeads * kDim, 0.0F);  // With q = 0, attention is the mean of V.
  const auto q = view(rows.data(), 1, kHeads, 1, kDim);
  const ScratchBuffer scratch(attention_scratch_bytes({1, 1, kSlots, kHeads, kDim}));
  AttentionOptions options;
  options.fp8_scales = {scales, scales};
  EXPECT_OK(attention(q, page, page, q, scratch, options));
  for (size_t i = 0; i < rows.size(); ++i) {
    const float* first = &values[i / kDim * kSlots * kDim + i % kDim];
    EXPECT(std::fabs(rows[i] - (first[0] + first[kDim]) / 2) < 1e-5F);
  }
}

}  // namespace

int main() {
  std::FILE* file = std::fopen("pages.txt", "r");
  EXPECT(file != nullptr);
  int pages = 0;
  // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the counts are checked
  for (int number = 0; std::fscanf(file, " format %d", &number) == 1; ++pages) {
    const auto format = static_cast<Format>(number);
    std::vector<unsigned char> bytes(kHeads * kSlots * static_cast<size_t>(row_bytes(format, kDim)));
    std::vector<float> values(kHeads * kSlots * kDim);
    for (unsigned char& byte : bytes) EXPECT(std::fscanf(file, "%2hhx", &byte) == 1);
    for (float& value : values) EXPECT(std::fscanf(file, "%f", &value) == 1);
    check_page(format, bytes, values);
  }
  // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  std::fclose(file);
  EXPECT(pages == 9);
}
