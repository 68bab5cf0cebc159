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
  bool check_config = false;
  CpuOptions cpu;
  CacheOptions cache;
  ModelOptions model;
};

/// An option that takes the name of a format from f32 to `last`.
void add_format(CLI::App& app, const char* option, const char* help, tkern::Format last,
                const std::vector<tkern::Format*>& targets) {
  std::vector<std::string> names;
  for (int format = 0; format <= static_cast<int>(last); ++format)
    names.emplace_back(tkern::format_name(static_cast<tkern::Format>(format)));
  const auto store = [names, targets](const std::string& name) {
    for (tkern::Format* target : targets)
      *target = static_cast<tkern::Format>(std::ranges::find(names, name) - names.begin());
  };
  app.add_option_function<std::string>(option, store, help)->check(CLI::IsMember(names));
}

void add_options(CLI::App& app, Settings& settings) {
  constexpr tkern::Format kLast = tkern::Format::fp8_e4m3;
  CacheOptions& cache = settings.cache;
  app.add_option("folder", settings.folder, "Holds config.json and the safetensors")->required();
  app.add_flag("--check-config", settings.check_config, "Only check that config.json is supported");
  app.add_option("--device", settings.device, "Default: cpu")->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--threads", settings.cpu.threads, "Default: as many as OpenMP has")
      ->check(CLI::Range(1, 1024));
  app.add_flag("--mapped-weights", settings.cpu.mapped_weights,
               "Read the weights from the files instead of copying them to huge pages");
  add_format(app, "--kv", "The format of K and V. Default: f16", kLast, {&cache.k_format, &cache.v_format});
  add_format(app, "--k-format", "That of K alone", kLast, {&cache.k_format});
  add_format(app, "--v-format", "That of V alone", kLast, {&cache.v_format});
  app.add_option("--exact-tokens", cache.exact_tokens,
                 "Keep at least this many of the newest tokens uncompressed")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--exact-layers", cache.exact_layers, "Keep these layers uncompressed, as in 0,1")
      ->delimiter(',');
  add_format(app, "--exact-format", "What uncompressed means. Default: f16", tkern::Format::bf16,
             {&cache.exact_format});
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
  const Checkpoint checkpoint = open_checkpoint(settings.folder);
  const std::unique_ptr<Device> device = make_device(settings);
  Model model(*device, config, checkpoint.tensors, settings.model);
  std::optional<PagedCache> cache;
  for (std::string line; std::getline(std::cin, line);) {
    const Json json = parse_object(line);
    const Request request = parse_request(json);
    if (!cache || !field(json, "resume", false))
      cache.emplace(*device, config, settings.cache, request.prompts.size());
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
