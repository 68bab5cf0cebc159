// The bytes of every storage format, through convert. Users store pages, so the literals here never change.
#include <algorithm>
#include <cmath>

#include "support/backend_attention.h"
#include "support/errors.h"
#include "support/test.h"

namespace tkern::test {
namespace {

Array converted(const Array& source, Format format, const Layout& layout = {},
                const ConvertOptions& options = {}) {
  const Array target(format, source.shape(), layout);
  EXPECT_OK(backend::convert(source, target, options));
  return target;
}

/// Spaces are ignored.
Array from_hex(Format format, int64_t width, std::string hex) {
  hex.erase(std::remove(hex.begin(), hex.end(), ' '), hex.end());
  std::vector<uint8_t> bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes.push_back(static_cast<uint8_t>(std::stoi(hex.substr(i, 2), nullptr, 16)));
  const Array row(format, Shape{width});
  row.assign_bytes(bytes);
  return row;
}

/// The values scale * code + bias must encode to `hex`, and `hex` decode to them.
void expect_layout(Format format, double scale, double bias, std::vector<double> codes,
                   const std::string& hex) {
  for (double& code : codes) code = scale * code + bias;
  const auto width = static_cast<int64_t>(codes.size());
  const Array values = array(Format::f32, {width}, codes);
  const Array stored = from_hex(format, width, hex);
  EXPECT_TRUE(same_bits(converted(values, format), stored));
  EXPECT_TRUE(near(converted(stored, Format::f32), codes, 0));
  EXPECT_TRUE(same_bits(Array(format, values.values()), stored)) << "the reference's encoder";
  EXPECT_TRUE(near(stored, codes, 0)) << "the reference's decoder";
}

TEST(KvFormats, ByteLayoutsAreAsDocumented) {
  expect_layout(Format::q8_0, 0.5, 0,
                {-127, -50,  -101, 57,  -26, -5,  -88, -104, -110, -122, -25,  13,  107, -53, 77,  126,
                 68,   -112, -71,  127, 10,  -35, -57, 72,   -83,  84,   -100, -60, -73, 114, 110, -121},
                "0038 81ce9b39e6fba8989286e70d6bcb4d7e4490b97f0addc748ad549cc4b7726e87");
  expect_layout(Format::q4_0, 0.5, -4, {0, 8, 6, 5,  9, 9,  11, 2, 10, 12, 7, 5, 7, 15, 8, 2,
                                        9, 0, 9, 15, 6, 13, 13, 9, 13, 14, 5, 7, 9, 8,  1, 2},
                "0038 900896f569d9db92daec5775978f1822");
  expect_layout(Format::q4_1, 0.5, -2, {0, 14, 8, 15, 10, 4, 6, 2, 13, 6, 14, 8,  5, 11, 13, 10,
                                        6, 10, 3, 15, 7,  8, 7, 3, 10, 5, 9,  14, 0, 1,  11, 2},
                "0038 00c0 60ae38ff7a847632ad569ee8051bbd2a");
  expect_layout(Format::affine3, 0.5, -2, {0, 5, 0, 5, 4, 5, 2, 6, 1, 4, 3, 7, 4, 2, 4, 6,
                                           2, 5, 0, 7, 0, 7, 2, 5, 5, 4, 1, 7, 3, 6, 3, 1},
                "0038 00c0 64114cfdc0b9e25a badaaa2b");
  expect_layout(Format::affine2, 0.5, -2, {0, 0, 0, 1, 1, 0, 3, 1, 2, 0, 0, 2, 3, 1, 3, 1,
                                           1, 3, 3, 3, 0, 1, 3, 3, 1, 3, 1, 3, 1, 0, 0, 2},
                "0038 00c0 58f070f94d143fb5");
  expect_layout(Format::fp8_e4m3, 1, 0, {0, 0x1p-9, 0x1p-6, 1, 1.125, -2, 240, 448, -448},
                "00 01 08 38 39 c0 77 7e fe");
  expect_layout(Format::f16, 1, 0, {1, -2.5, 65504}, "003c 00c1 ff7b");
  expect_layout(Format::bf16, 1, 0, {1, -2.5}, "803f 20c0");
}

TEST(KvFormats, AShortGroupIsPaddedWithZerosOrItsLastValue) {
  expect_layout(Format::q8_0, 1, 0, {127, -3}, "003c 7ffd" + std::string(60, '0'));
  expect_layout(Format::q4_0, 1, -8, {0, 11}, "003c 808b" + std::string(28, '8'));
  expect_layout(Format::q4_1, 1, 2, {0, 15, 5}, "003c 0040 505f" + std::string(28, '5'));
  expect_layout(Format::affine3, 1, 2, {0, 7, 5}, "003c 0040 5457555555555555 feffffff");
  expect_layout(Format::affine2, 1, 2, {0, 3, 1}, "003c 0040 5457555555555555");
}

TEST(KvFormats, NumbersNamesAndSizesArePermanent) {
  const char* const names[] = {"f32",  "f16",     "bf16",    "q8_0",    "q4_0",
                               "q4_1", "affine3", "affine2", "fp8_e4m3"};
  const int64_t bytes_of_33[] = {132, 66, 66, 68, 36, 40, 32, 24, 33};
  for (int number = 0; number < 9; ++number) {
    EXPECT_STREQ(format_name(static_cast<Format>(number)), names[number]);
    EXPECT_EQ(row_bytes(static_cast<Format>(number), 33), bytes_of_33[number]);
  }
}

/// Rows of many sizes, and rows on a coarse grid, where roundings tie and magnitudes repeat.
Values varied_rows(int64_t rows, int64_t width, Random& random) {
  Values values = random.normal({rows, width});
  for (int64_t row = 0; row < rows; ++row) {
    const double size = std::ldexp(1.0, static_cast<int>(random.integer(-18, 12)));
    const double offset = random.pick({0, 0, 5, -5});
    const double grid = random.pick({0x1p20, 0x1p20, 1.0, 8.0, 64.0});
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      values[i] = (std::round(values[i] * grid) / grid + offset) * size + 0.0;  // + 0.0: no negative zero
    }
  }
  return values;
}

TEST(Convert, EveryPairOfFormatsGivesTheReferencesBytes) {
  Random random(1);
  for (const Format from : kKvFormats) {
    for (const Format to : kKvFormats) {
      for (const int64_t width : {1, 7, 32, 33, 128, 769, 3584}) {
        const Array source(from, varied_rows(width > 128 ? 3 : 40, width, random), random.layout());
        const Array in_f32(Format::f32, source.values());
        const Array want = from == to ? source : Array(to, in_f32.values());
        const Array got = converted(source, to, random.layout());
        SCOPED_TRACE(std::string("from ") + format_name(from));
        // Which of two zeros is the smaller is not defined, so the sign of a zero bias may differ.
        const bool affine = to == Format::q4_1 || to == Format::affine3 || to == Format::affine2;
        EXPECT_TRUE(affine && from != Format::f32 ? near(got, want.values(), 0) : same_bits(got, want));
      }
    }
  }
}

TEST(Convert, GroupsOfZerosConstantsAndTinyValuesSurvive) {
  for (const Format format : kKvFormats) {
    SCOPED_TRACE(format_name(format));
    EXPECT_TRUE(near(converted(filled(Format::f32, {32}, 0), format), Values({32}, 0), 0));
    EXPECT_TRUE(near(converted(filled(Format::f32, {32}, 0.5), format), Values({32}, 0.5), 0x1p-12));
    for (const double tiny : {1e-6, -1e-30, 1e-38, 1e-44}) {
      EXPECT_TRUE(near(converted(filled(Format::f32, {32}, tiny), format), Values({32}, tiny), 0, 1.01));
    }
  }
}

TEST(Convert, HugeValuesSaturateAndNeverBecomeInfinityOrNan) {
  for (const Format format :
       {Format::q8_0, Format::q4_0, Format::q4_1, Format::affine3, Format::affine2, Format::fp8_e4m3}) {
    for (const double huge : {1e7, -1e7, 3e38, -3e38, kInf, -kInf}) {
      SCOPED_TRACE(std::string(format_name(format)) + " of " + std::to_string(huge));
      Values group({32}, 1);
      group[5] = huge;
      const Values decoded = converted(converted(Array(Format::f32, group), format), Format::f32).values();
      for (const double value : decoded.data) EXPECT_TRUE(std::isfinite(value));
      EXPECT_GE(huge > 0 ? decoded[5] : -decoded[5], format == Format::fp8_e4m3 ? 448 : 65504);
    }
  }
}

TEST(Convert, NanSpoilsItsGroupAndNoOther) {
  for (const Format format : kGroupedFormats) {
    for (int64_t channel = 32; channel < 64; ++channel) {
      Values row({96}, 1);
      row[channel] = kNan;
      const Array decoded = converted(converted(Array(Format::f32, row), format), Format::f32);
      std::fill_n(row.data.begin() + 32, 32, kNan);
      EXPECT_TRUE(near(decoded, row, 1e-3)) << format_name(format) << ", channel " << channel;
    }
  }
}

TEST(Convert, EveryCodeOfTheSmallFloatsDecodesExactlyAndEveryBoundaryRoundsToEven) {
  for (const Format format : {Format::f16, Format::bf16, Format::fp8_e4m3}) {
    SCOPED_TRACE(format_name(format));
    const int64_t count = format == Format::fp8_e4m3 ? 256 : 65536;
    const Array codes(format, Shape{count});
    for (int64_t code = 0; code < count; ++code) {
      codes.row(0)[row_bytes(format, code)] = static_cast<uint8_t>(code);
      if (count > 256) codes.row(0)[2 * code + 1] = static_cast<uint8_t>(code >> 8);
    }
    const Values values = codes.values();
    EXPECT_TRUE(near(converted(codes, Format::f32), values, 0));

    // Each value, the midpoint to its outer neighbor, and the f32 values on both sides of that.
    std::vector<double> probes{3e38, -3e38, 1e-44};
    for (const double value : values.data) {
      probes.push_back(value);
      if (!std::isfinite(value)) continue;
      const auto middle =
          static_cast<float>(value + std::copysign(ulp(encoding_of(format), value) / 2, value));
      probes.insert(probes.end(), {middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)});
    }
    const Array source = array(Format::f32, {static_cast<int64_t>(probes.size())}, probes);
    EXPECT_TRUE(near(converted(source, format), Array(format, source.values()).values(), 0));

    const Array nans = from_hex(Format::f32, 3, "0100807f ffffff7f 010080ff");
    EXPECT_TRUE(near(converted(nans, format), {kNan, kNan, kNan}, 0));
  }
}

TEST(Convert, Fp8ScalesDivideOnTheWayInAndMultiplyOnTheWayOut) {
  Random random(2);
  const Array source(Format::f32, random.normal({2, 3, 5, 40}));
  const Array scales = array(Format::f32, {3}, {0.25, 1, 1.0 / 64});
  const Array one_scale = array(Format::f32, {1}, {2});
  Values divided = source.values();
  for (int64_t i = 0; i < divided.size(); ++i) divided[i] /= scales.values()[i / 200 % 3];
  const Array stored = converted(source, Format::fp8_e4m3, {}, {{}, scales});
  EXPECT_TRUE(same_bits(stored, Array(Format::fp8_e4m3, divided)));

  Values decoded = stored.values();
  for (int64_t i = 0; i < decoded.size(); ++i) decoded[i] *= scales.values()[i / 200 % 3];
  EXPECT_TRUE(near(converted(stored, Format::f32, {}, {scales, {}}), decoded, 0));
  for (double& value : decoded.data) value /= 2;
  EXPECT_TRUE(same_bits(converted(stored, Format::fp8_e4m3, {}, {scales, one_scale}),
                        Array(Format::fp8_e4m3, decoded)));
}

TEST(Convert, InPlaceAndEmptyInputChangeNothing) {
  Random random(3);
  for (const Format format : kKvFormats) {
    const Array page(format, random.normal({2, 16, 40}));
    const Snapshot before;
    EXPECT_OK(backend::convert(page, page));
    EXPECT_TRUE(before.unchanged());
    EXPECT_OK(backend::convert(page.slice(1, 0, 0), Array(Format::q4_0, Shape{2, 0, 40})));
  }
}

struct ConvertCall {
  Array source = filled(Format::f32, {2, 3, 32}, 1);
  Array target = filled(Format::fp8_e4m3, {2, 3, 32}, 2);
  Array scales;

  [[nodiscard]] Status call() const { return backend::convert(source, target, {{}, scales}); }
};

TEST(Convert, BadArgumentsAreNamed) {
  ASSERT_OK(ConvertCall().call());
  expect_errors<ConvertCall>({
      SPOIL("source: data is null", c.source.data = nullptr),
      SPOIL("source: must be f32, f16, bf16 or a compressed format", c.source.format = Format::i32),
      SPOIL("target: must have shape [2, 3, 32]", c.target = c.target.slice(2, 0, 31)),
      SPOIL("target: must have rank 3", c.target = c.target.at(0, 0)),
      SPOIL("target: overlaps source", c.target.data = c.source.data),
      SPOIL("target: its strides make rows overlap", c.target.strides[1] = 31),
      SPOIL("target_scales: must hold one scale or one for each of the 2 heads",
            c.scales = filled(Format::f32, {3}, 1)),
      SPOIL("target_scales: must be between", c.scales = filled(Format::f32, {1}, kNan)),
  });
}

}  // namespace
}  // namespace tkern::test
