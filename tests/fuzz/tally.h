// How a fuzzer's inputs fared. One that only ever gets refusals tests nothing, so CTest reads this line.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace fuzz {

struct Tally {
  long accepted = 0;
  long refused = 0;

  ~Tally() { std::fprintf(stderr, "tally: %ld accepted, %ld refused\n", accepted, refused); }
};

inline Tally tally;

[[noreturn]] inline void report(const char* finding, const char* details = "") {
  std::fprintf(stderr, "finding: %s %s\n", finding, details);
  std::abort();
}

}  // namespace fuzz
