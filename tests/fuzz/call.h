// One call of the C interface, drawn from a fuzzer's bytes.
//
// Most draws give a valid argument in an unusual layout; a few damage it. Every array gets an allocation of
// exactly the bytes that its descriptor claims, so the sanitizers see any access beyond them.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tkern/c.h"

namespace fuzz {

using Shape = std::vector<int64_t>;

enum class Use { input, output, scratch };

class Call {
 public:
  Call(const uint8_t* bytes, size_t count);

  bool flag() { return bytes_.ConsumeBool(); }
  int64_t between(int64_t low, int64_t high) { return bytes_.ConsumeIntegralInRange(low, high); }
  /// 1 to `largest`, more often small than large.
  int64_t size(int64_t largest);
  int32_t float_format() { return static_cast<int32_t>(between(TKERN_F32, TKERN_BF16)); }
  int32_t kv_format() { return static_cast<int32_t>(between(TKERN_F32, TKERN_FP8_E4M3)); }
  int32_t mask_format() { return flag() ? TKERN_BOOLEAN : float_format(); }

  /// Rarely true, and then the call is allowed to be refused.
  bool damage(int one_in = 64);
  /// `valid`, unless damaged.
  int64_t integer(int64_t valid);
  int32_t enumerator(int64_t valid) { return static_cast<int32_t>(integer(valid)); }
  double real(double valid);
  float single(float valid) { return static_cast<float>(real(valid)); }
  /// A size that damage may make 0.
  int64_t count(int64_t largest);
  /// A size that damage may make anything, in all the arrays that share it.
  int64_t extent(int64_t largest);

  tkern_view input(int32_t format, const Shape& shape) { return array(format, shape, Use::input); }
  tkern_view output(int32_t format, const Shape& shape) { return array(format, shape, Use::output); }
  /// An output like `source`, or `source` itself.
  tkern_view output_or_in_place(const tkern_view& source, int32_t format, const Shape& shape);
  tkern_view array(int32_t format, const Shape& shape, Use use);
  /// Unlike other arrays it may repeat along its last axis, and then has memory for one entry of each row.
  tkern_view mask(const Shape& shape);
  /// One f32 for each row, so that even its last axis may have any stride.
  tkern_view row_values(const Shape& shape, Use use);
  /// `values` in row-major order, as i32 or i64.
  tkern_view table(const std::vector<int64_t>& values, const Shape& shape);
  tkern_view table(const std::vector<int64_t>& values) { return table(values, {std::ssize(values)}); }
  /// Indices from `low` to `high`.
  tkern_view indices(const Shape& shape, int64_t low, int64_t high);
  /// Absent, or positive f32 values.
  tkern_view scales(int64_t heads);
  /// Memory that is given by its address alone.
  void* compact(int32_t format, const Shape& shape, Use use);
  tkern_scratch scratch(size_t bytes);
  tkern_pages* pages(const Shape& shape, Use use);
  /// Runs the tasks backwards on the calling thread.
  const tkern_executor* executor(int32_t threads);

  /// A copy of `values` that lives as long as the call.
  template <class T>
  T* keep(std::vector<T> values) {
    values.shrink_to_fit();
    auto kept = std::make_shared<std::vector<T>>(std::move(values));
    kept_.push_back(kept);
    return kept->data();
  }

  /// A struct that starts with its size, filled by `init` if it has defaults.
  template <class Struct>
  Struct* sized(void (*init)(Struct*, size_t) = nullptr) {
    Struct* result = keep(std::vector<Struct>(1));
    if (init != nullptr) init(result, sizeof(Struct));
    result->size = !damage() ? sizeof(Struct) : (flag() ? sizeof(Struct) - 1 : SIZE_MAX);
    return result;
  }

  /// Aborts if an undamaged call is refused, if a refusal has no message or has written anything, or if a
  /// success has written outside its outputs. A call that needs more memory than the harness has is not made.
  void run(const std::function<tkern_status()>& operation);

 private:
  struct Written {
    tkern_view view;
    Use use;
  };

  void scatter_strides(tkern_view& view);
  void damage_descriptor(tkern_view& view);
  void give_memory(tkern_view& view, Use use);
  void fill(std::vector<uint8_t>& memory);

  std::vector<uint8_t> stream_;
  FuzzedDataProvider bytes_;
  bool degenerate_;  ///< Many extents are 0 or huge: an empty array may have any other extents.
  bool damaged_;
  bool too_large_ = false;
  std::deque<std::vector<uint8_t>> memory_;
  std::vector<Written> written_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace fuzz
