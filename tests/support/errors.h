// Tables of bad calls. `Call` is a struct that holds valid arguments and has `Status call()`:
//
//     expect_errors<Call>({SPOIL("q: data is null", c.q.data = nullptr), ...});
#pragma once

#include <initializer_list>

#include "support/checks.h"

namespace tkern::test {

template <class Call>
struct Spoiled {
  const char* cause;  ///< Part of the message.
  const char* change;
  void (*spoil)(Call& call);
};

template <class Call>
void expect_errors(std::initializer_list<Spoiled<Call>> cases) {
  for (const Spoiled<Call>& spoiled : cases) {
    Call call;
    spoiled.spoil(call);
    EXPECT_REJECTED(spoiled.cause, call.call()) << "after " << spoiled.change;
  }
}

}  // namespace tkern::test

/// The expressions change the arguments `c`.
#define SPOIL(cause, ...)                               \
  {                                                     \
    (cause), #__VA_ARGS__, [](auto& c) { __VA_ARGS__; } \
  }
