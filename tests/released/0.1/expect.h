#pragma once

#include <cstdio>
#include <cstdlib>

/// Ends the program with the condition's text unless it holds.
#define EXPECT(...) \
  ((__VA_ARGS__) ? void() : (std::printf("line %d: %s\n", __LINE__, #__VA_ARGS__), std::exit(1)))

#define EXPECT_OK(...)                                                                        \
  do {                                                                                        \
    const tkern::Status status = (__VA_ARGS__);                                               \
    if (!status.ok()) std::printf("line %d: %s\n", __LINE__, status.message()), std::exit(1); \
  } while (false)
