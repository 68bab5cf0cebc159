// The types in tkern/core, and the scalar definitions of the encodings.
#include <algorithm>
#include <cmath>

#include "cpu/host.h"
#include "support/test.h"
#include "tkern/simd.h"
#include "tkern/spec/page_formats.h"

namespace tkern::test {
namespace {

bool same_value(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

/// Every code, and the f32 values at and beside the midpoint to the next code.
void expect_exact(const reference::FloatLayout& layout, float (*decode)(uint32_t),
                  uint32_t (*encode)(float)) {
  const auto rounds_right = [&](float value) {
    return same_value(decode_float(layout, encode(value)), decode_float(layout, encode_float(layout, value)));
  };
  for (uint32_t code = 0; code < 2U << (layout.exponent_bits + layout.fraction_bits); ++code) {
    const double value = decode_float(layout, code);
    ASSERT_TRUE(same_value(decode(code), value) && rounds_right(static_cast<float>(value)))
        << "code " << code;
    if (!std::isfinite(value)) continue;
    const double next = decode_float(layout, code + 1);
    const double step = std::isfinite(next) ? next - value : value - decode_float(layout, code - 1);
    const auto middle = static_cast<float>(value + step / 2);
    for (const float probe : {middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)}) {
      ASSERT_TRUE(rounds_right(probe)) << probe << ", after code " << code;
    }
  }
  for (const uint32_t bits : {0x7F800001U, 0xFF800001U, 0x7FFFFFFFU, 0x7F7FFFFFU, 0xFF800000U, 1U}) {
    EXPECT_TRUE(rounds_right(detail::bit_cast<float>(bits))) << std::hex << bits;
  }
}

TEST(Half, F16DecodesExactlyAndRoundsToEven) {
  expect_exact(
      reference::kF16, [](uint32_t code) { return to_float(f16{static_cast<uint16_t>(code)}); },
      [](float value) -> uint32_t { return to_f16(value).bits; });
}

TEST(Half, Bf16DecodesExactlyAndRoundsToEven) {
  expect_exact(
      reference::kBf16, [](uint32_t code) { return to_float(bf16{static_cast<uint16_t>(code)}); },
      [](float value) -> uint32_t { return to_bf16(value).bits; });
}

TEST(Half, Fp8DecodesExactlyAndRoundsToEvenOrSaturates) {
  expect_exact(
      reference::kFp8, [](uint32_t code) { return detail::from_fp8(static_cast<uint8_t>(code)); },
      [](float value) -> uint32_t { return detail::to_fp8(value); });
}

TEST(PageFormats, ScalarDecoderAgreesWithTheReference) {
  Random random(1);
  for (const Format format : kGroupedFormats) {
    const Array row(format, random.normal({200}));
    Values decoded({200});
    detail::with_format<detail::kGroupedFormats>(format, [&](auto tag) {
      for (int64_t i = 0; i < 200; ++i)
        decoded[i] = detail::decoded_at<decltype(tag)::value>(row.row(0), i, 1);
    });
    EXPECT_TRUE(near(row, decoded, 0, 0x1p-24));
  }
}

template <class AnyKindOfView>
Shape strides_of(const AnyKindOfView& any, int rank) {
  return {any.strides, any.strides + rank};
}

TEST(View, IsCompactByDefaultAndSlicesAndTransposesInPlace) {
  float data[24] = {};
  const View<float, 3> whole = view(data, 2, 3, 4);
  EXPECT_EQ(strides_of(whole, 3), (Shape{12, 4, 1}));
  const View<const float, 3> part = whole.transposed(0, 1).slice(0, 1, 2);
  EXPECT_EQ(part.data, data + 4);
  EXPECT_EQ(Shape(part.extents, part.extents + 3), (Shape{2, 2, 4}));
  EXPECT_EQ(strides_of(part, 3), (Shape{4, 12, 1}));

  const ConstAnyView any = AnyView(view(data, {2, 3}, {12, 1})).slice(0, 1, 1).slice(1, 1, 2);
  EXPECT_EQ(any.data, data + 13);
  EXPECT_EQ(any.format, Format::f32);
  EXPECT_TRUE(any.present());
  EXPECT_FALSE(AnyView().present());
  static_assert(!std::is_convertible_v<View<const float, 1>, AnyView>);
  static_assert(!std::is_convertible_v<ConstAnyView, AnyView>);
}

TEST(View, CountsBytesInCompressedFormats) {
  uint8_t bytes[3 * 54] = {};
  const AnyView rows = view(bytes, Format::q4_0, 3, 70);
  EXPECT_EQ(strides_of(rows, 2), (Shape{54, 1}));
  EXPECT_EQ(rows.slice(0, 2, 1).slice(1, 32, 38).data, bytes + 2 * 54 + 18);
  EXPECT_EQ(strides_of(view(bytes, Format::f16, 3, 7), 2), (Shape{7, 1}));
}

TEST(Status, IsOkByDefaultAndCutsLongMessages) {
  EXPECT_TRUE(Status().ok());
  EXPECT_STREQ(Status().message(), "");
  const Status failed(StatusCode::unsupported, std::string(500, 'x').c_str());
  EXPECT_FALSE(failed.ok());
  EXPECT_EQ(failed.code(), StatusCode::unsupported);
  EXPECT_EQ(failed.message(), std::string(Status::kMaxLength, 'x'));
}

TEST(ScratchBuffer, OnlyGrowsAndIsEmptyIfItCannot) {
  ScratchBuffer buffer(100);
  const Scratch first = buffer;
  buffer.reserve(50);
  ScratchBuffer moved = std::move(buffer);
  EXPECT_EQ(Scratch(moved).data, first.data);
  EXPECT_EQ(Scratch(moved).bytes, 100U);
  moved.reserve(SIZE_MAX);
  EXPECT_EQ(Scratch(moved).data, nullptr);
  EXPECT_EQ(Scratch(moved).bytes, 0U);
}

TEST(Arena, CarvesAlignedArraysWithinWhatItCounted) {
  detail::Arena sizing;
  sizing.take<float>(3, 5);
  sizing.take<double>(100);
  std::vector<uint8_t> memory(sizing.bytes() + 200);
  for (size_t shift = 0; shift < 200; ++shift) {
    detail::Arena arena(memory.data() + shift);
    const float* floats = arena.take<float>(3, 5);
    const double* doubles = arena.take<double>(100);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(doubles) % detail::Arena::kAlignment, 0U);
    EXPECT_LE(static_cast<const void*>(floats + 15), static_cast<const void*>(doubles));
    EXPECT_LE(static_cast<const void*>(doubles + 100),
              static_cast<const void*>(memory.data() + shift + sizing.bytes()));
  }
  sizing.take<float>(INT64_MAX, INT64_MAX);
  sizing.take<float>(1);
  EXPECT_EQ(sizing.bytes(), SIZE_MAX);
}

TEST(Executor, RangesCoverEachItemOnceAndKeepTheirGrain) {
  backend::settings().threads = 7;
  for (const int64_t count : {0, 1, 6, 7, 8, 100}) {
    for (const int64_t grains : {0, 1, 3, 100}) {
      std::vector<int> visits(static_cast<size_t>(count));
      detail::for_each_range(executor(), count, detail::Work{grains}, [&](int64_t begin, int64_t end) {
        EXPECT_GE(end - begin, std::max<int64_t>(count / std::max<int64_t>(grains, 1), 1));
        for (int64_t i = begin; i < end; ++i) ++visits.begin()[i];
      });
      EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), count);
    }
  }
}

TEST(Simd, AnUnknownTargetIsRefusedAndChangesNothing) {
  const std::string before = simd_target();
  EXPECT_TRUE(Snapshot().rejected(set_simd_target("MMX"), "\"MMX\"", StatusCode::unsupported));
  EXPECT_REJECTED("name: is null", set_simd_target(nullptr));
  EXPECT_EQ(simd_target(), before);
}

}  // namespace
}  // namespace tkern::test
