#include "support/checks.h"

#include <algorithm>
#include <cmath>

#include "support/allocation.h"

namespace tkern::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionSuccess;

std::string place_of(int64_t index, Shape shape) {
  const std::string whole = to_string(shape);
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
    const int64_t coordinate = index % *extent;
    index /= *extent;
    *extent = coordinate;
  }
  return to_string(shape) + " of " + whole;
}

}  // namespace

AssertionResult succeeds(const Status& status) {
  return status.ok() ? AssertionSuccess() : AssertionFailure() << status.message();
}

AssertionResult same_bits(const Array& a, const Array& b) {
  if (a.format != b.format || a.shape() != b.shape()) {
    return AssertionFailure() << format_name(a.format) << to_string(a.shape()) << " is not "
                              << format_name(b.format) << to_string(b.shape());
  }
  const std::vector<uint8_t> a_bytes = a.bytes();
  const std::vector<uint8_t> b_bytes = b.bytes();
  if (a_bytes == b_bytes) return AssertionSuccess();
  const auto [in_a, in_b] = std::mismatch(a_bytes.begin(), a_bytes.end(), b_bytes.begin());
  const int64_t length = encoded_bytes(encoding_of(a.format), a.width());
  const int64_t byte = in_a - a_bytes.begin();
  return AssertionFailure() << format_name(a.format) << to_string(a.shape()) << " differs at byte "
                            << byte % length << " of row " << byte / length << " (" << int{*in_a} << " and "
                            << int{*in_b} << "). By value: " << near(a, b.values(), 0).message();
}

AssertionResult near(const Array& got, const Values& want, const Values& tolerance) {
  const Values values = got.values();
  if (values.size() != want.size() || tolerance.size() != want.size()) {
    return AssertionFailure() << "shape " << to_string(values.shape) << " is not " << to_string(want.shape);
  }
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const bool right = std::isfinite(want[i])
                           ? std::abs(values[i] - want[i]) <= tolerance[i]
                           : values[i] == want[i] || (std::isnan(values[i]) && std::isnan(want[i]));
    if (!right && wrong++ == 0) first = i;
  }
  if (wrong == 0) return AssertionSuccess();
  return AssertionFailure() << wrong << " wrong " << format_name(got.format) << " values, the first at "
                            << place_of(first, values.shape) << ": got " << values[first] << ", want "
                            << want[first] << " within " << tolerance[first];
}

AssertionResult near(const Array& got, const Values& want, double absolute, double relative) {
  Values tolerance = want;
  for (double& value : tolerance.data) value = absolute + relative * std::abs(value);
  return near(got, want, tolerance);
}

AssertionResult near(const Array& got, const std::vector<double>& want, double absolute, double relative) {
  return near(got, Values({static_cast<int64_t>(want.size())}, want), absolute, relative);
}

AssertionResult within_ulps(const Array& got, const Values& want, double ulps, const Values& magnitude) {
  const reference::Encoding encoding = encoding_of(got.format);
  Values tolerance = magnitude.present() ? magnitude : want;
  for (double& value : tolerance.data) value = std::isfinite(value) ? ulps * ulp(encoding, value) : 0;
  Values storable = want;
  for (double& value : storable.data) {
    if (std::abs(value) > 65504 && std::isinf(rounded(encoding, value))) value *= kInf;
  }
  return near(got, storable, tolerance);
}

struct Snapshot::Piece {
  const uint8_t* address;
  std::vector<uint8_t> bytes;
};

Snapshot::Snapshot() {
  for (const Allocation* allocation : live_allocations()) {
    for (const Span& span : allocation->backed()) {
      const uint8_t* address = allocation->data() + span.offset;
      pieces_.push_back({address, {address, address + span.bytes}});
    }
  }
}

Snapshot::~Snapshot() = default;

AssertionResult Snapshot::unchanged(const std::vector<Array>& outputs) const {
  for (const Piece& piece : pieces_) {
    std::vector<uint8_t> expected = piece.bytes;
    for (const Array& output : outputs) {
      if (allocation_at(output.data) != allocation_at(piece.address)) continue;
      const int64_t length = encoded_bytes(encoding_of(output.format), output.width());
      for (int64_t i = 0; i < output.rows(); ++i) {
        const int64_t offset = output.row(i) - piece.address;
        if (offset < 0 || offset >= static_cast<int64_t>(expected.size())) continue;
        std::copy_n(output.row(i), length, expected.begin() + offset);
      }
    }
    if (!std::equal(expected.begin(), expected.end(), piece.address)) {
      return AssertionFailure() << "an allocation of " << expected.size() << " bytes was written to";
    }
  }
  return AssertionSuccess();
}

AssertionResult Snapshot::rejected(const Status& status, const std::string& cause, StatusCode code) const {
  if (status.ok()) return AssertionFailure() << "the call succeeded";
  if (status.code() != code || std::string(status.message()).find(cause) == std::string::npos) {
    return AssertionFailure() << "the error is " << static_cast<int>(status.code()) << ", \""
                              << status.message() << '"';
  }
  return unchanged();
}

}  // namespace tkern::test
