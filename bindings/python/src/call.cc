#include "call.h"

#include <omp.h>

#include <string_view>
#include <utility>

#include "tkern/adapters/openmp.h"

namespace tkern::python {
namespace {

int chosen_thread_count = 0;  // guarded by the GIL

/// torch.get_num_threads, once the program has imported it. OpenMP's count belongs to a thread, and PyTorch
/// hands its own to a new thread only when that thread first asks or computes.
nb::handle pytorch_thread_count() {
  static nb::handle function;  // guarded by the GIL
  if (function.is_valid()) return function;
  static const nb::handle name = PyUnicode_InternFromString("torch._C");
  const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), name.ptr());
  if (module.is_valid()) function = nb::getattr(module, "get_num_threads", nb::handle()).release();
  return function;
}

/// The C++ arguments that Python calls by another name.
constexpr std::pair<std::string_view, const char*> kRenamed[] = {
    {"y", "out"},
    {"sum", "out[0]"},
    {"source", "x"},
    {"target", "out"},
    {"source_scales", "scale"},
    {"target_scales", "scale"},
    {"fp8_scales.k", "the scale of k"},
    {"fp8_scales.v", "the scale of v"},
    {"gate_up", "gate"},
    {"q_out", "out"},
    {"k_out", "out[1]"},
    {"block table", "block_table"},
    {"query_starts", "query_lens: as query_starts"},
    {"key_starts", "kv_lens: as offsets from 0"},
    {"lists", "blocks"},
    {"a part's out", "outs"},
    {"a part's log_sum_exp", "lses"},
};

}  // namespace

Call::~Call() {
  for (exchange::ManagedTensor* tensor : allocations_) tensor->release(tensor);
}

int Call::choice(const char* name, std::initializer_list<const char*> choices) {
  const nb::handle given = next();
  const std::string_view text = to_text(name, given);
  for (const char* const& candidate : choices) {
    if (text == candidate) return static_cast<int>(&candidate - choices.begin());
  }
  std::string all;
  for (const char* candidate : choices) all.append(all.empty() ? "" : ", ").append(candidate);
  raise(PyExc_ValueError, "%s: must be one of %s, not %R", name, all.c_str(), given.ptr());
}

Trace* Call::trace() {
  if (skip_none()) return nullptr;
  const nb::handle given = next();
  Trace* trace = nullptr;
  if (!nb::try_cast(given, trace, false)) raise_wrong_type("trace", "a tkern.Trace", given);
  return trace;
}

void Call::check(const Status& status) {
  if (status.ok()) return;
  const std::string_view message = status.message();
  if (status.code() == StatusCode::scratch_too_small) raise(PyExc_MemoryError, "%s", status.message());
  PyObject* type = status.code() == StatusCode::device_error ? PyExc_RuntimeError : PyExc_ValueError;
  for (const auto& [cpp_name, python_name] : kRenamed) {
    if (message.substr(0, message.find(':')) != cpp_name) continue;
    raise(type, "%s%s", python_name, status.message() + cpp_name.size());
  }
  raise(type, "%s", status.message());
}

Executor Call::cpu_executor() { return openmp_executor(thread_count()); }

void* Call::current_stream() const {
  void* stream = nullptr;
  if (arrays.api()->current_stream(nb::device::cuda::value, arrays.device_id(), &stream) != 0)
    throw nb::python_error();
  return stream;
}

Scratch Call::allocate(size_t bytes) {
  if (bytes == 0 || bytes > INT64_MAX) return {};
  auto length = static_cast<int64_t>(bytes);
  exchange::Tensor wanted{
      nullptr, {nb::device::cuda::value, arrays.device_id()}, 1, nb::dtype<uint8_t>(), &length, nullptr, 0};
  exchange::ManagedTensor* made = nullptr;
  if (arrays.api()->allocate(&wanted, &made, nullptr, [](void*, const char*, const char*) {}) != 0) return {};
  allocations_.push_back(made);
  return {static_cast<char*>(made->tensor.data) + made->tensor.byte_offset, bytes};
}

void define(nb::module_& module, const std::string& schema, void (*body)(Call&)) {
  const std::string name = schema.substr(0, schema.find('('));
  module.def(name.c_str(), [body](const nb::args& arguments) {
    Call call(arguments);
    body(call);
  });
  module.attr("schemas").attr("append")(schema.c_str());
}

void set_thread_count(int count) { chosen_thread_count = count; }

int thread_count() {
  if (chosen_thread_count > 0) return chosen_thread_count;
  const nb::handle ask_pytorch = pytorch_thread_count();
  return ask_pytorch.is_valid() ? nb::cast<int>(ask_pytorch()) : omp_get_max_threads();
}

}  // namespace tkern::python
