#include "call.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <random>
#include <string_view>
#include <utility>

#include "footprint.h"
#include "tally.h"

namespace fuzz {
namespace {

/// Bytes that are numbers near 1 or -1 when read as any float format.
const std::vector<uint8_t>& tame_bytes() {
  static const std::vector<uint8_t> bytes = [] {
    std::vector<uint8_t> result(4096);
    std::minstd_rand random(1);
    for (size_t i = 0; i < result.size(); ++i) {
      const auto bits = static_cast<uint8_t>(random() >> 8);
      result[i] = i % 2 == 0 ? bits : static_cast<uint8_t>((bits & 0x81) | 0x3E);
    }
    return result;
  }();
  return bytes;
}

tkern_view compact_view(int32_t format, const Shape& shape) {
  if (shape.size() == 1) return tkern_view_1d(nullptr, format, shape[0]);
  if (shape.size() == 2) return tkern_view_2d(nullptr, format, shape[0], shape[1]);
  if (shape.size() == 3) return tkern_view_3d(nullptr, format, shape[0], shape[1], shape[2]);
  return tkern_view_4d(nullptr, format, shape[0], shape[1], shape[2], shape[3]);
}

bool has_memory(const tkern_view& view) {
  return view.data != nullptr && footprint(view).kind == Footprint::small;
}

/// Sets each element of `view` to `next()`.
template <class T, class Next>
void set_elements(const tkern_view& view, const Next& next) {
  for_each_row(view, [&](uint8_t* row) {
    for (int64_t i = 0; i < view.extents[view.rank - 1]; ++i) {
      const auto value = static_cast<T>(next());
      std::memcpy(row + i * int64_t{sizeof(T)}, &value, sizeof(T));
    }
  });
}

/// Draws are taken from the end. Past the input they are pseudo-random, or short inputs would all make the
/// same small, undamaged call.
std::vector<uint8_t> padded(const uint8_t* bytes, size_t count) {
  std::mt19937_64 random(std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes), count}));
  std::vector<uint8_t> stream(1024);
  for (size_t i = 0; i < stream.size(); i += 8) {
    const uint64_t bits = random();
    std::memcpy(&stream[i], &bits, 8);
  }
  stream.insert(stream.end(), bytes, bytes + count);
  return stream;
}

}  // namespace

Call::Call(const uint8_t* bytes, size_t count)
    : stream_(padded(bytes, count)),
      bytes_(stream_.data(), stream_.size()),
      degenerate_(between(0, 7) == 7),
      damaged_(degenerate_) {}

int64_t Call::size(int64_t largest) {
  return between(1, std::max<int64_t>(largest >> (2 * between(0, 2)), 1));
}

int64_t Call::count(int64_t largest) {
  return damage() || (degenerate_ && between(0, 2) == 0) ? 0 : size(largest);
}

int64_t Call::extent(int64_t largest) {
  return degenerate_ && between(0, 3) == 0 ? int64_t{1} << between(28, 56) : integer(count(largest));
}

bool Call::damage(int one_in) {
  const bool strikes = bytes_.ConsumeIntegral<uint8_t>() % one_in == 37 % one_in;
  damaged_ = damaged_ || strikes;
  return strikes;
}

int64_t Call::integer(int64_t valid) {
  if (!damage()) return valid;
  const uint64_t power = uint64_t{1} << between(0, 63);
  const uint64_t base =
      bytes_.PickValueInArray({static_cast<uint64_t>(valid), uint64_t{0}, power, 0 - power});
  return static_cast<int64_t>(base + static_cast<uint64_t>(between(-2, 2)));
}

double Call::real(double valid) {
  if (!damage()) return valid;
  const double magnitude = bytes_.PickValueInArray<double>(
      {0, valid, 1, NAN, INFINITY, FLT_MAX, FLT_MIN, FLT_TRUE_MIN, DBL_MAX, DBL_TRUE_MIN, 1e20, 1e-20});
  return flag() ? -magnitude : magnitude;
}

/// Orders the leading axes at random, with gaps, and some of them backwards.
void Call::scatter_strides(tkern_view& view) {
  const int leading = view.rank - 1;
  if (leading == 0 || footprint(view).kind != Footprint::small || !flag()) return;
  const auto first = static_cast<int>(between(0, leading - 1));
  int64_t stride = view.strides[leading - 1];
  for (int i = 0; i < leading; ++i) {
    const int axis = (first + i) % leading;
    stride += 2 * between(0, 2);
    view.strides[axis] = between(0, 7) == 7 ? -stride : stride;
    stride *= view.extents[axis];
  }
}

void Call::damage_descriptor(tkern_view& view) {
  while (damage()) {
    const int64_t axis = between(0, 3);
    const uint64_t power = uint64_t{1} << between(0, 63);
    const auto wild =
        static_cast<int64_t>((flag() ? power : 0 - power) + static_cast<uint64_t>(between(-2, 2)));
    switch (between(0, 5)) {
      case 0:
        view.rank = static_cast<int32_t>(between(-1, 5));
        break;
      case 1:
        view.format = static_cast<int32_t>(flag() ? between(-1, 33) : wild);
        break;
      case 2:
        view.extents[axis] = flag() ? wild : (view.extents[axis] & 0xFFFF) + between(-2, 2);
        break;
      case 3:
        view.strides[axis] = flag() ? wild : (view.strides[axis] & 0xFFFF) + between(-2, 2);
        break;
      case 4:
        view.strides[axis] = 0;
        break;
      default:
        view = tkern_transposed(view, static_cast<int32_t>(axis), static_cast<int32_t>(between(-1, 4)));
    }
  }
}

void Call::fill(std::vector<uint8_t>& memory) {
  std::vector<uint8_t> drawn;
  if (between(0, 3) == 3) drawn = bytes_.ConsumeBytes<uint8_t>(static_cast<size_t>(between(1, 36)));
  const std::vector<uint8_t>& pattern = drawn.empty() ? tame_bytes() : drawn;
  size_t filled = std::min(pattern.size(), memory.size());
  std::copy_n(pattern.data(), filled, memory.data());
  for (; filled < memory.size(); filled *= 2)
    std::copy_n(memory.data(), std::min(filled, memory.size() - filled), memory.data() + filled);
}

void Call::give_memory(tkern_view& view, Use use) {
  const Footprint claimed = footprint(view);
  too_large_ = too_large_ || claimed.kind == Footprint::too_large;
  const int64_t bytes = claimed.before + claimed.after;
  int64_t shift =
      claimed.kind == Footprint::small ? std::max<int64_t>(stride_unit(view.format), 2) * flag() : 0;
  std::vector<uint8_t>* memory = nullptr;
  if (damage()) {  // null, misaligned, or inside an earlier array
    const int64_t earlier = between(-2, std::ssize(memory_) - 1);
    if (earlier == -2) return;
    shift = 1;
    if (earlier >= 0 && std::ssize(memory_[static_cast<size_t>(earlier)]) > bytes) {
      memory = &memory_[static_cast<size_t>(earlier)];
      shift = between(0, std::ssize(*memory) - bytes) & ~int64_t{3};
    }
  }
  if (memory == nullptr) {
    memory = &memory_.emplace_back(static_cast<size_t>(std::max<int64_t>(shift + bytes, 1)));
    fill(*memory);
  }
  view.data = memory->data() + shift + claimed.before;
  if (use != Use::input && has_memory(view)) written_.push_back({view, use});
}

tkern_view Call::array(int32_t format, const Shape& shape, Use use) {
  tkern_view view = compact_view(format, shape);
  scatter_strides(view);
  damage_descriptor(view);
  give_memory(view, use);
  if (damage()) {
    const auto axis = static_cast<int32_t>(between(-1, 4));
    const int64_t first = integer(between(0, 2));
    const tkern_view slice = tkern_slice(view, axis, first, integer(between(0, 33)));
    if (has_memory(view)) view = slice;  // A malformed view's slice may be well formed, and have none.
  }
  return view;
}

tkern_view Call::mask(const Shape& shape) {
  tkern_view view = input(mask_format(), shape);
  if (view.rank < 1 || view.rank > 4 || view.strides[view.rank - 1] != 0) return view;
  int64_t& keys = view.extents[view.rank - 1];
  const int64_t claimed = std::exchange(keys, std::min<int64_t>(keys, 1));
  give_memory(view, Use::input);
  keys = claimed;
  return view;
}

tkern_view Call::row_values(const Shape& shape, Use use) {
  Shape rows_of_one = shape;
  rows_of_one.push_back(1);
  tkern_view view = compact_view(TKERN_F32, rows_of_one);
  scatter_strides(view);
  --view.rank;
  damage_descriptor(view);
  if (view.rank < 1 || view.rank > 3) return give_memory(view, use), view;
  view.extents[view.rank++] = 1;
  give_memory(view, use);
  --view.rank;
  return view;
}

tkern_view Call::output_or_in_place(const tkern_view& source, int32_t format, const Shape& shape) {
  if (!flag()) return output(format, shape);
  if (has_memory(source)) written_.push_back({source, Use::output});
  return source;
}

tkern_view Call::table(const std::vector<int64_t>& values, const Shape& shape) {
  const tkern_view view = input(flag() ? TKERN_I64 : TKERN_I32, shape);
  if (values.empty() || !has_memory(view)) return view;
  // Long tables are damaged in one place at most, or hardly any would be whole.
  const auto struck = static_cast<size_t>(between(0, std::ssize(values) - 1));
  const bool off_by_one = values[struck] > INT64_MIN && values[struck] < INT64_MAX && damage(8);
  const int64_t replacement = off_by_one ? values[struck] + (flag() ? 1 : -1) : integer(values[struck]);
  size_t at = 0;
  const auto next = [&] { return at++ == struck ? replacement : values[(at - 1) % values.size()]; };
  if (view.format == TKERN_I32) set_elements<int32_t>(view, next);
  if (view.format == TKERN_I64) set_elements<int64_t>(view, next);
  return view;
}

tkern_view Call::indices(const Shape& shape, int64_t low, int64_t high) {
  std::vector<int64_t> values(static_cast<size_t>(size(16)));
  for (int64_t& value : values) value = between(low, std::max(low, high));
  if (high < INT64_MAX && damage(8)) values[0] = flag() ? high + 1 : low - 1;
  return table(values, shape);
}

tkern_view Call::scales(int64_t heads) {
  if (!flag()) return {};
  const tkern_view view = input(TKERN_F32, {flag() ? heads : 1});
  if (has_memory(view) && view.format == TKERN_F32) set_elements<float>(view, [&] { return single(0.5F); });
  return view;
}

void* Call::compact(int32_t format, const Shape& shape, Use use) {
  tkern_view view = compact_view(format, shape);
  give_memory(view, use);
  return view.data;
}

tkern_scratch Call::scratch(size_t bytes) {
  constexpr size_t kEnough = size_t{1} << 22;
  if (damage() || (damaged_ && bytes > kEnough))
    bytes = static_cast<size_t>(between(0, static_cast<int64_t>(std::min(bytes, kEnough))));
  too_large_ = too_large_ || bytes > INT32_MAX;
  return {compact(TKERN_BOOLEAN, {static_cast<int64_t>(bytes)}, Use::scratch), bytes};
}

tkern_pages* Call::pages(const Shape& shape, Use use) {
  auto* pages = sized<tkern_pages>();
  if (!flag()) {
    pages->pool = array(kv_format(), shape, use);
    return damage() ? nullptr : pages;
  }
  pages->kv_heads = integer(shape[1]);
  pages->page_size = integer(shape[2]);
  pages->dim = integer(shape[3]);
  std::vector<tkern_page> list(static_cast<size_t>(shape[0]));
  for (tkern_page& page : list) {
    page.format = enumerator(kv_format());
    page.data = compact(page.format, {pages->kv_heads, pages->page_size, pages->dim}, use);
  }
  pages->count = std::min(integer(shape[0]), shape[0]);
  pages->list = damage() ? nullptr : keep(list);
  return pages;
}

const tkern_executor* Call::executor(int32_t threads) {
  if (threads == 1) return nullptr;
  auto* executor = sized<tkern_executor>();
  executor->threads = std::min(enumerator(threads), 64);
  executor->context = executor;
  executor->run = [](void* context, int count, tkern_task task, void* argument) {
    if (count > static_cast<tkern_executor*>(context)->threads) report("more tasks than threads");
    while (count-- > 0) task(argument, count);
  };
  if (damage()) executor->run = nullptr;
  return executor;
}

void Call::run(const std::function<tkern_status()>& operation) {
  if (too_large_) return;
  std::deque<std::vector<uint8_t>> expected = memory_;
  const tkern_status status = operation();
  const bool accepted = status.code == TKERN_OK;
  ++(accepted ? tally.accepted : tally.refused);
  if (!accepted && !damaged_) report("a valid call was refused:", status.message);
  if (!accepted && std::strchr(status.message, ':') == nullptr) report("no argument named:", status.message);

  for (const Written& output : written_) {
    if (!accepted && output.use != Use::scratch) continue;
    const auto owner = std::ranges::find_if(memory_, [&](const std::vector<uint8_t>& memory) {
      return std::less_equal<const void*>()(memory.data(), output.view.data) &&
             std::less<const void*>()(output.view.data, memory.data() + memory.size());
    });
    uint8_t* copy = expected[static_cast<size_t>(owner - memory_.begin())].data();
    const int64_t bytes = tkern_row_bytes(output.view.format, output.view.extents[output.view.rank - 1]);
    for_each_row(output.view,
                 [&](const uint8_t* row) { std::copy_n(row, bytes, copy + (row - owner->data())); });
  }
  if (expected != memory_)
    report(accepted ? "wrote outside its outputs" : "wrote, and failed:", status.message);
}

}  // namespace fuzz
