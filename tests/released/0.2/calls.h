// The operations that release 0.2 added, for either back end, each with its fewest and its most arguments.
// The includer defines BACKEND as their namespace, and includes their headers.
#pragma once

#include <algorithm>
#include <cmath>
#include <iterator>

#include "../0.1/expect.h"

constexpr int kDim = 4;
constexpr float kSiluOfFour = 3.9280552F;

/// All that a call reads or writes.
struct Memory {
  float ones[64], out[16], other_out[16], state[16], past[12];
  int numbers[3] = {0, 1, 2}, slot[1], position[1], length[1];
};

/// `Place` is an executor or a stream, and `wait` returns when the calls on it are done.
template <class Place>
class Calls {
 public:
  Calls(Memory& memory, tkern::Scratch scratch, Place place, void (*wait)())
      : m_(memory), scratch_(scratch), place_(place), wait_(wait) {
    std::fill(std::begin(m_.ones), std::end(m_.ones), 1.0F);
    clear();
  }

/// Checks a call's status and one value that it wrote.
#define EXPECT_WRITES(element, value, ...)                               \
  do {                                                                   \
    EXPECT_OK(__VA_ARGS__);                                              \
    wait_();                                                             \
    EXPECT(std::fabs(static_cast<float>(m_.element) - (value)) < 1e-3F); \
    clear();                                                             \
  } while (false)

#define EXPECT_BOTH_GIVE(value, function, ...)                  \
  EXPECT_WRITES(out[0], value, BACKEND::function(__VA_ARGS__)); \
  EXPECT_WRITES(out[0], value, BACKEND::function(__VA_ARGS__, {}, place_))

  void rows() {
    const auto x = ones(kDim);
    EXPECT_BOTH_GIVE(1, layer_norm, x, x, x, out(kDim));
    EXPECT_BOTH_GIVE(0, layer_norm, x, {}, {}, out(kDim));
    EXPECT_BOTH_GIVE(2, add_layer_norm, x, x, x, x, out(kDim), tkern::view(m_.other_out, kDim));
    EXPECT_BOTH_GIVE(1, rms_norm, x, {}, out(kDim));
    EXPECT_WRITES(out[0], 0.8457958F, BACKEND::activate(x, out(kDim), tkern::Activation::quick_gelu));
    EXPECT_WRITES(out[0], 1, BACKEND::activate(x, out(kDim), tkern::Activation::relu_squared, place_));
  }

  void cache() {
    const auto slot = tkern::view(m_.slot, 1, 1);
    EXPECT_WRITES(slot[0], 1, BACKEND::append_slots(1, 2, {}, number(1), slot));
    EXPECT_WRITES(length[0], 2,
                  BACKEND::append_slots(1, 2, tkern::view(m_.numbers, 1, 1), number(1), slot,
                                        tkern::view(m_.position, 1, 1), tkern::view(m_.length, 1), place_));
    const auto k = out(2, 1, 1, kDim), v = tkern::view(m_.other_out, 2, 1, 1, kDim);
    m_.out[kDim] = 3;
    EXPECT_WRITES(out[0], 3, BACKEND::copy_pages(k, {}, number(1), number(0)));
    m_.other_out[kDim] = 4;
    EXPECT_WRITES(other_out[0], 4, BACKEND::copy_pages(k, v, number(1), number(0), place_));
    m_.out[kDim] = 5;
    EXPECT_WRITES(out[0], 5, BACKEND::copy_slots(k, {}, number(1), number(0)));
    m_.other_out[kDim] = 6;
    EXPECT_WRITES(other_out[0], 6, BACKEND::copy_slots(k, v, number(1), number(0), place_));
  }

  void recurrences() {
    const auto x = ones(1, 1, kDim);
    const tkern::StateBatch batch{tkern::view(m_.numbers, 2), number(0)};
    EXPECT(BACKEND::linear_attention_scratch_bytes({1, 1, kDim, kDim}) <= scratch_.bytes);
    EXPECT_BOTH_GIVE(2, linear_attention, x, x, x, tkern::view(m_.state, 1, 1, kDim, kDim), batch,
                     out(1, 1, kDim), scratch_);
    EXPECT_BOTH_GIVE(1, causal_conv, ones(1, kDim), ones(kDim, 2), tkern::view(m_.past, 1, kDim, 1), {},
                     out(1, kDim));
  }

  void attention_options() {
    const auto x = ones(1, 1, 1, kDim);
    tkern::AttentionOptions options;
    options.precision = tkern::Precision::fast;
    options.window_left = 0, options.window_right = 0;
    options.key_indices = tkern::view(m_.numbers, 1, 1, 1);
    EXPECT_WRITES(out[0], 1, BACKEND::attention(x, x, x, out(1, 1, 1, kDim), scratch_, options));
  }

  /// `last` is what the back end's layers take after their options.
  template <class... Last>
  void layer(const Last&... last) {
    const tkern::Projection square{ones(kDim, kDim)}, row{ones(1, kDim)};
    const tkern::DeltaNetWeights weights{ones(kDim),
                                         {ones(3 * kDim, kDim)},
                                         square,
                                         row,
                                         row,
                                         ones(3 * kDim, 2),
                                         {},
                                         ones(1),
                                         ones(1),
                                         ones(kDim),
                                         square,
                                         ones(kDim),
                                         {square, square, square}};
    const tkern::DeltaNetStates states{tkern::view(m_.past, 1, 3 * kDim, 1),
                                       tkern::view(m_.state, 1, 1, kDim, kDim)};
    EXPECT(BACKEND::delta_net_scratch_bytes({1, kDim, kDim, 1, 1, kDim, kDim}) <= scratch_.bytes);
    EXPECT_WRITES(
        out[0], 1 + 4 * kSiluOfFour + 16 * kSiluOfFour,
        BACKEND::delta_net_layer(ones(1, kDim), weights, states, {}, out(1, kDim), scratch_, last...));
  }

 private:
  template <class... Extents>
  [[nodiscard]] auto ones(Extents... extents) const {
    return tkern::view(static_cast<const float*>(m_.ones), extents...);
  }

  template <class... Extents>
  [[nodiscard]] auto out(Extents... extents) const {
    return tkern::view(m_.out, extents...);
  }

  [[nodiscard]] auto number(int value) const { return tkern::view(m_.numbers + value, 1); }

  void clear() {
    std::fill(std::begin(m_.out), std::end(m_.out), NAN);
    std::fill(std::begin(m_.other_out), std::end(m_.other_out), NAN);
    std::fill(std::begin(m_.state), std::end(m_.state), 0.0F);
    std::fill(std::begin(m_.past), std::end(m_.past), 0.0F);
    m_.slot[0] = m_.position[0] = m_.length[0] = -1;
  }

  Memory& m_;
  tkern::Scratch scratch_;
  Place place_;
  void (*wait_)();
};
