// The overlap checks against marking every byte.
#include "tkern/spec/overlap.h"

#include <algorithm>

#include "support/test.h"

namespace tkern::test {
namespace {

using detail::Tensor;

constexpr int64_t kBytes = 2048;
uint8_t memory[kBytes];

/// Strides of any sign, nested or tangled.
Tensor random_tensor(Random& random) {
  Tensor tensor{memory + kBytes / 2 + random.integer(-30, 30), Format::boolean, 4, {}, {}};
  tensor.extents[3] = random.integer(0, 6);
  for (int axis = 0; axis < 3; ++axis) {
    tensor.extents[axis] = random.integer(1, 4);
    tensor.strides[axis] = tensor.extents[axis] == 1 ? 0 : random.integer(-20, 20) * random.pick({1, 4});
  }
  return tensor;
}

std::vector<const uint8_t*> addresses_of(const Tensor& tensor) {
  std::vector<const uint8_t*> addresses;
  for (int64_t r = 0; r < tensor.rows(); ++r) {
    const int64_t* extents = tensor.extents;
    const uint8_t* row = tensor.row(r / extents[2] / extents[1], r / extents[2] % extents[1], r % extents[2]);
    for (int64_t i = 0; i < tensor.width(); ++i) addresses.push_back(row + i);
  }
  return addresses;
}

std::vector<int> visits_of(const Tensor& tensor) {
  std::vector<int> visits(kBytes);
  for (const uint8_t* address : addresses_of(tensor)) ++visits.begin()[address - memory];
  return visits;
}

TEST(Overlap, TwoTensorsOverlapExactlyIfTheyShareAByte) {
  Random random(1);
  int sharing = 0;
  constexpr int kRounds = 10'000;
  for (int round = 0; round < kRounds; ++round) {
    const Tensor a = random_tensor(random);
    const Tensor b = random_tensor(random);
    const std::vector<int> visits = visits_of(a);
    bool shares = false;
    for (const uint8_t* address : addresses_of(b)) shares = shares || visits.begin()[address - memory] > 0;
    ASSERT_EQ(detail::overlaps(a, b), shares) << "round " << round;
    sharing += shares ? 1 : 0;
  }
  EXPECT_GT(sharing, kRounds / 5);
  EXPECT_LT(sharing, kRounds * 4 / 5);
}

TEST(Overlap, RowsThatShareAByteAreAlwaysFound) {
  Random random(2);
  for (int round = 0; round < 10'000; ++round) {
    const Tensor tensor = random_tensor(random);
    const std::vector<int> visits = visits_of(tensor);
    bool shares = false;
    for (const uint8_t* address : addresses_of(tensor))
      shares = shares || visits.begin()[address - memory] > 1;
    ASSERT_TRUE(!shares || detail::overlaps_itself(tensor)) << "round " << round;
  }
}

TEST(Overlap, NestedAxesInAnyOrderAndDirectionAreAccepted) {
  Random random(3);
  for (int round = 0; round < 1000; ++round) {
    Tensor tensor = random_tensor(random);
    int64_t span = tensor.width();
    for (const int64_t axis : random.permutation(3)) {
      span += random.integer(0, 1);
      tensor.strides[axis] = tensor.extents[axis] == 1 ? 0 : span * random.pick({1, -1});
      span *= tensor.extents[axis];
    }
    ASSERT_FALSE(detail::overlaps_itself(tensor)) << "round " << round;
  }
}

TEST(Overlap, SlicesOfALongFusedProjectionAreApart) {
  constexpr int64_t kRow = 48 * 128;
  const auto heads = [](int64_t first, int64_t count) {
    return Tensor{
        memory + first * 16, Format::boolean, 4, {8, 100'000, count, 16}, {100'000 * kRow, kRow, 16}};
  };
  EXPECT_FALSE(detail::overlaps(heads(0, 32), heads(32, 8)));
  EXPECT_TRUE(detail::overlaps(heads(0, 33), heads(32, 8)));
}

}  // namespace
}  // namespace tkern::test
