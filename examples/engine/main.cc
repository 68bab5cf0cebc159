// A small inference engine on tkern's public headers. It works on token ids; generate.py adds the text.
//
// Each line of standard input is a request in JSON: the fields of Request, `logits` (a file for the kept
// logits, as raw f32, one sequence after another) and `resume` (go on from the last request's cache). Each
// chosen token is answered by a line {"sequence", "token"}, and the request by a last line of timings.
#include <CLI/CLI.hpp>
#include <iostream>
#include <optional>

#include "generate.h"
#include "json.h"

namespace engine {
namespace {

struct Settings {
  std::string folder;
  std::string device = "cpu";
  std::string kv_format = "f16", k_format, v_format, exact_format = "f16";
  bool check_config = false;
  CpuOptions cpu;
  CacheOptions cache;
  ModelOptions model;
};

/// The names of the K and V formats in the order of their numbers, which start at 0 and leave no gap.
std::vector<std::string> format_names() {
  const auto name = [](size_t number) { return tkern::format_name(static_cast<tkern::Format>(number)); };
  const std::string unknown = name(INT32_MAX);
  std::vector<std::string> names;
  while (name(names.size()) != unknown) names.emplace_back(name(names.size()));
  return names;
}

CacheOptions cache_options(const Settings& settings) {
  const auto named = [&, names = format_names()](const std::string& name) {
    return static_cast<tkern::Format>(std::ranges::find(names, name.empty() ? settings.kv_format : name) -
                                      names.begin());
  };
  CacheOptions options = settings.cache;
  options.k_format = named(settings.k_format);
  options.v_format = named(settings.v_format);
  options.exact_format = named(settings.exact_format);
  return options;
}

void add_options(CLI::App& app, Settings& settings) {
  const CLI::IsMember any_format(format_names());
  CacheOptions& cache = settings.cache;
  app.add_option("folder", settings.folder, "Holds config.json and the safetensors")->required();
  app.add_flag("--check-config", settings.check_config, "Only check that config.json is supported");
  app.add_option("--device", settings.device, "Default: cpu")->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--threads", settings.cpu.threads, "Default: as many as OpenMP has")
      ->check(CLI::Range(1, 1024));
  app.add_flag("--mapped-weights", settings.cpu.mapped_weights,
               "Read the weights from the files instead of copying them to huge pages");
  app.add_option("--kv", settings.kv_format, "The format of K and V. Default: f16")->check(any_format);
  app.add_option("--k-format", settings.k_format, "That of K alone")->check(any_format);
  app.add_option("--v-format", settings.v_format, "That of V alone")->check(any_format);
  app.add_option("--exact-tokens", cache.exact_tokens,
                 "Keep at least this many of the newest tokens uncompressed")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--exact-layers", cache.exact_layers, "Keep these layers uncompressed, as in 0,1")
      ->delimiter(',');
  app.add_option("--exact-format", settings.exact_format, "What uncompressed means. Default: f16")
      ->check(CLI::IsMember({"f32", "f16", "bf16"}));
  app.add_option("--page-size", cache.page_size, "Tokens in a page. Default: 32")
      ->check(CLI::Range(1, 1 << 16));
  app.add_flag("--hadamard", settings.model.hadamard, "Rotate q and K, so that K compresses better");
  app.add_flag("--chunk-invariant", settings.model.chunk_invariant,
               "Give the same bits however a prompt is cut into chunks");
}

std::unique_ptr<Device> make_device(const Settings& settings) {
  if (settings.device == "cpu") return make_cpu_device(settings.cpu);
#ifdef TKERN_ENGINE_CUDA
  return make_cuda_device();
#else
  fail("--device cuda: this engine was built without CUDA");
#endif
}

Request parse_request(const Json& json) {
  Request request;
  request.prompts = field<std::vector<std::vector<int64_t>>>(json, "prompts");
  request.new_tokens = field(json, "new_tokens", request.new_tokens);
  request.chunk = field(json, "chunk", request.chunk);
  request.stop_at_end = field(json, "stop_at_end", request.stop_at_end);
  if (has(json, "logits")) request.prompt_logits = field<int64_t>(json, "prompt_logits", 1);
  return request;
}

void write_logits(const std::string& path, const Report& report) {
  std::ofstream file(path, std::ios::binary);
  for (const std::vector<float>& rows : report.logits) {
    file.write(reinterpret_cast<const char*>(rows.data()),
               static_cast<std::streamsize>(rows.size() * sizeof(float)));
  }
  if (!file.flush()) fail(path, ": cannot be written");
}

void reply(const Json& json) { std::cout << json << '\n' << std::flush; }

void serve(const Settings& settings) {
  const ModelConfig config = read_config(settings.folder);
  if (settings.check_config) return;
  const Checkpoint checkpoint = open_checkpoint(settings.folder, config.weights_file);
  const std::unique_ptr<Device> device = make_device(settings);
  Model model(*device, config, checkpoint.tensors, settings.model);
  std::optional<PagedCache> cache;
  for (std::string line; std::getline(std::cin, line);) {
    const Json json = parse_object(line);
    const Request request = parse_request(json);
    if (!cache || !field(json, "resume", false))
      cache.emplace(*device, config, cache_options(settings), request.prompts.size());
    const Report report = generate(model, *cache, request, [](size_t sequence, int64_t token) {
      reply({{"sequence", sequence}, {"token", token}});
    });
    if (has(json, "logits")) write_logits(field<std::string>(json, "logits"), report);
    reply({{"prefill_seconds", report.prefill_seconds},
           {"decode_seconds", report.decode_seconds},
           {"decode_steps", report.decode_steps},
           {"cache_bytes", cache->bytes()}});
  }
}

}  // namespace
}  // namespace engine

int main(int argc, char** argv) {
  engine::Settings settings;
  CLI::App app("Runs a Llama or Qwen3 checkpoint on the token ids that standard input gives.");
  engine::add_options(app, settings);
  CLI11_PARSE(app, argc, argv);
  try {
    engine::serve(settings);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
