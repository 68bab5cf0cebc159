#include "support/onnx.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace tkern::test {
namespace {

const std::map<std::string, Format> kFormats = {{"F32", Format::f32},   {"F16", Format::f16},
                                                {"BF16", Format::bf16}, {"BOOL", Format::boolean},
                                                {"I32", Format::i32},   {"I64", Format::i64}};

std::vector<uint8_t> read_bytes(std::ifstream& file, size_t offset, size_t count) {
  std::vector<uint8_t> bytes(count);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(count));
  return bytes;
}

std::string folder_list() {
  const char* folders = std::getenv("TKERN_ONNX_CASES");
  return folders != nullptr ? folders : TKERN_ONNX_CASES;
}

std::vector<std::filesystem::path> case_files() {
  std::vector<std::filesystem::path> files;
  std::istringstream folders(folder_list());
  for (std::string folder; std::getline(folders, folder, ':');) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() == ".safetensors") files.push_back(entry.path());
    }
  }
  return files;
}

std::vector<OnnxCase> onnx_cases(const std::string& op) {
  std::vector<OnnxCase> cases;
  for (const std::filesystem::path& path : case_files()) {
    std::ifstream file(path, std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    uint64_t header_bytes = 0;
    file.read(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
    nlohmann::json header = nlohmann::json::parse(read_bytes(file, sizeof(header_bytes), header_bytes));
    const nlohmann::json metadata = header.at("__metadata__");
    header.erase("__metadata__");
    if (metadata.at("op") != op) continue;

    OnnxCase& loaded = cases.emplace_back();
    loaded.name = path.stem();
    const nlohmann::json attributes = nlohmann::json::parse(metadata.at("attributes").get<std::string>());
    for (const auto& [key, value] : attributes.items()) {
      if (value.is_string()) {
        value.get_to(loaded.text_attributes[key]);
      } else {
        value.get_to(loaded.attributes[key]);
      }
    }
    for (const auto& [key, tensor] : header.items()) {
      const size_t begin = tensor.at("data_offsets").at(0);
      const size_t end = tensor.at("data_offsets").at(1);
      Shape shape = tensor.at("shape").get<Shape>();
      for (; shape.size() > kMaxRank; shape.erase(shape.begin())) shape[1] *= shape[0];
      const Array values(kFormats.at(tensor.at("dtype")), shape);
      values.assign_bytes(read_bytes(file, sizeof(header_bytes) + header_bytes + begin, end - begin));
      loaded.tensors[key] = values;
    }
  }
  return cases;
}

}  // namespace

double OnnxCase::attribute(const std::string& key, double otherwise) const {
  return attributes.count(key) != 0 ? attributes.at(key) : otherwise;
}

std::string OnnxCase::text_attribute(const std::string& key, const std::string& otherwise) const {
  return text_attributes.count(key) != 0 ? text_attributes.at(key) : otherwise;
}

Array OnnxCase::input(const std::string& key) const {
  return tensors.count("input." + key) != 0 ? tensors.at("input." + key) : Array();
}

AssertionResult OnnxCase::matches(const Array& got, const std::string& output, double closer) const {
  const Array& want = tensors.at("output." + output);
  return near(got, want.values(), 1e-7, want.format == Format::f32 ? 1e-3 / closer : 1e-3) << " in " << name;
}

void Onnx::SetUp() {
  if (folder_list().empty()) GTEST_SKIP() << "TKERN_ONNX_CASES names no folder";
}

void Onnx::expect_cases(const std::string& op, size_t count, void (*check)(const OnnxCase& onnx)) {
  const std::vector<OnnxCase> cases = onnx_cases(op);
  EXPECT_EQ(cases.size(), count);
  for (const OnnxCase& onnx : cases) {
    SCOPED_TRACE(onnx.name);
    check(onnx);
  }
}

}  // namespace tkern::test
