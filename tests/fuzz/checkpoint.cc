// Fuzzes the example engine's loader. What it accepts is then run for a few tokens.
//
// An input is text, so that mutations keep meaning: config.json, a line of "---", and a safetensors header.
// The tensors' bytes are supplied. After another such line, one byte cuts the file short and the next ones
// overwrite its start.
#include "checkpoint.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "generate.h"
#include "tally.h"

namespace {

/// Removes and returns the text up to the next separator.
std::string_view take_part(std::string_view& text) {
  constexpr std::string_view kSeparator = "\n---\n";
  const std::string_view part = text.substr(0, text.find(kSeparator));
  text.remove_prefix(std::min(text.size(), part.size() + kSeparator.size()));
  return part;
}

std::vector<char> safetensors_file(std::string_view header, std::string_view damage) {
  constexpr size_t kDataBytes = 2048;
  const uint64_t header_bytes = header.size();
  std::string file(reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes));
  file.append(header).append(kDataBytes, '\x3C');  // small numbers in every float format
  if (!damage.empty()) {
    file.resize(file.size() * (static_cast<uint8_t>(damage[0]) + 1U) / 256);
    damage.copy(file.data(), file.size(), 1);
  }
  return {file.begin(), file.end()};
}

/// Moves each tensor to an allocation that ends where it does, so that ASan sees a read past it.
std::vector<std::vector<char>> isolate(engine::StoredTensors& tensors) {
  std::vector<std::vector<char>> allocations;
  for (auto& [name, tensor] : tensors) {
    const size_t misalignment = reinterpret_cast<uintptr_t>(tensor.bytes.data()) % 8;
    const std::span<char> bytes =
        std::span(allocations.emplace_back(misalignment + tensor.bytes.size())).subspan(misalignment);
    std::ranges::copy(tensor.bytes, bytes.begin());
    tensor.bytes = bytes;
  }
  return allocations;
}

void load_and_run(std::string_view config_text, std::string_view file) {
  static const std::unique_ptr<engine::Device> device =
      engine::make_cpu_device({.threads = 1, .mapped_weights = true});
  engine::StoredTensors tensors = engine::parse_safetensors(file);
  const auto allocations = isolate(tensors);
  engine::Model model(*device, engine::parse_config(config_text), tensors, {});
  engine::PagedCache cache(*device, model.config(), {}, 1);
  engine::generate(model, cache, {.prompts = {{0, 1, 0}}, .new_tokens = 2}, [](size_t, int64_t) {});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  std::string_view text(reinterpret_cast<const char*>(bytes), count);
  const std::string_view config = take_part(text);
  const std::string_view header = take_part(text);
  const std::vector<char> file = safetensors_file(header, text);
  try {
    load_and_run(config, {file.data(), file.size()});
    ++fuzz::tally.accepted;
  } catch (const std::runtime_error&) {  // The engine's own errors. Any other exception is a finding.
    ++fuzz::tally.refused;
    return -1;  // Keeps it out of the corpus, which would otherwise hold little but broken JSON.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t count, size_t capacity);

/// Most byte mutations only break the JSON, so three in four replace one of its numbers instead, by an
/// extreme value or a near one.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t count, size_t capacity, unsigned seed) {
  static const std::vector<std::string> kValues = {"0",          "1",
                                                   "2",          "3",
                                                   "4",          "8",
                                                   "-1",         "0.5",
                                                   "1e-320",     "[]",
                                                   "{}",         "null",
                                                   "true",       "\"1\"",
                                                   "[[1]]",      "1e308",
                                                   "-1e30",      "9007199254740991",
                                                   "64",         "1024",
                                                   "1025",       "65536",
                                                   "16777216",   "2147483648",
                                                   "4294967296", "18446744073709551615"};
  std::minstd_rand random(seed);
  std::string text(reinterpret_cast<const char*>(bytes), count);
  const size_t reach = random() % 2 == 0 ? count : std::min(count, text.find("---"));  // favors the config
  size_t begin = text.find_first_of("0123456789", random() % (reach + 1));
  if (begin == std::string::npos || random() % 4 == 0) return LLVMFuzzerMutate(bytes, count, capacity);
  constexpr const char* kInNumbers = "0123456789.-e";
  begin = text.find_last_not_of(kInNumbers, begin) + 1;
  const double near = std::strtod(&text[begin], nullptr) + static_cast<double>(random() % 9) - 4;
  text.replace(begin, text.find_first_not_of(kInNumbers, begin) - begin,
               random() % 2 == 0 ? std::to_string(near) : kValues[random() % kValues.size()]);
  return text.copy(reinterpret_cast<char*>(bytes), capacity);
}
