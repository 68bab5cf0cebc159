// Typed reading of JSON objects, with messages that name the field.
#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "error.h"

namespace engine {

using Json = nlohmann::json;

/// nlohmann::json copies and prints by recursion, so nesting is bounded here.
inline Json parse_object(std::string_view text) {
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 64) fail("the JSON is nested too deeply");
    return true;
  };
  Json json;
  try {
    json = Json::parse(text, shallow, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    fail("invalid UTF-8 JSON: ", error.what());
  }
  if (!json.is_object()) fail("must hold a JSON object, not ", json.type_name());
  return json;
}

/// Returns `parse(contents)`, with the file's path in front of any error.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  std::ifstream file(path, std::ios::binary);
  if (!file || !std::filesystem::is_regular_file(path)) fail(path.string(), ": cannot be read");
  try {
    return parse(std::string(std::istreambuf_iterator<char>(file), {}));
  } catch (const std::exception& error) {
    fail(path.string(), ": ", error.what());
  }
}

/// T is bool, int64_t, double, std::string or a vector of those. Like JSON itself, it takes 576.0 for 576.
template <class T>
T as(const Json& value, std::string_view name) {
  const char* wanted = "a list";
  if constexpr (std::is_same_v<T, bool>) {
    if (value.is_boolean()) return value.get<T>();
    wanted = "true or false";
  } else if constexpr (std::is_same_v<T, int64_t>) {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    if (number == std::floor(number) && std::abs(number) < 0x1p53) return static_cast<T>(number);
    wanted = "a whole number";
  } else if constexpr (std::is_same_v<T, double>) {
    if (value.is_number()) return value.get<T>();
    wanted = "a number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (value.is_string()) return value.get<T>();
    wanted = "a string";
  } else if (value.is_array()) {
    T list;
    for (const Json& item : value) list.push_back(as<typename T::value_type>(item, name));
    return list;
  }
  fail(name, " must be ", wanted, ", not ", value.dump().substr(0, 60));
}

/// Null counts as left out.
inline bool has(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

template <class T>
T field(const Json& object, const char* key) {
  if (!has(object, key)) fail(key, " is missing");
  return as<T>(object[key], key);
}

template <class T>
T field(const Json& object, const char* key, const T& fallback) {
  return has(object, key) ? as<T>(object[key], key) : fallback;
}

}  // namespace engine
