// tkern._core. Its kernels take every argument by position and write into arrays that the caller made.
#include <omp.h>

#include "call.h"
#include "lists.h"
#include "tkern/simd.h"

namespace tkern::python {
namespace {

constexpr int64_t kMaxThreads = 1024;  // OpenMP ends the process when it cannot start a thread

void define_trace(nb::module_& module) {
  nb::class_<Trace>(module, "Trace",
                    "Counts the work of the calls that are given it, from any number of threads.")
      .def(nb::init<>())
      .def_ro("payload_bytes", &Trace::payload_bytes, "K and V values or codes read.")
      .def_ro("metadata_bytes", &Trace::metadata_bytes, "The groups' scales and biases read.")
      .def_ro("pages_visited", &Trace::pages_visited, "Counted once for each KV head and block of queries.")
      .def_ro("pages_skipped", &Trace::pages_skipped, "Counted as pages_visited is.")
      .def_ro("peak_scratch_bytes", &Trace::peak_scratch_bytes, "The most that one call used.")
      .def("__repr__", [](const Trace& self) {
        return nb::str(
                   "Trace(payload_bytes={}, metadata_bytes={}, pages_visited={}, pages_skipped={}, "
                   "peak_scratch_bytes={})")
            .format(self.payload_bytes, self.metadata_bytes, self.pages_visited, self.pages_skipped,
                    self.peak_scratch_bytes);
      });
}

void set_num_threads(nb::handle n) {
  const int64_t count = n.is_none() ? 0 : to_integer("n", n);
  if (!n.is_none() && (count < 1 || count > kMaxThreads)) {
    raise(PyExc_ValueError, "n: must be 1 to %lld or None, not %S", detail::lld(kMaxThreads), n.ptr());
  }
  set_thread_count(static_cast<int>(count));
}

void define_settings(nb::module_& module) {
  module.def("set_num_threads", set_num_threads, nb::arg("n").none(),
             "Sets how many threads the CPU kernels use.\n\n"
             "None, the default, follows OpenMP: torch.set_num_threads or OMP_NUM_THREADS.");
  module.def("get_num_threads", thread_count,
             "How many threads a CPU kernel called from this thread may use.");
  module.def(
      "simd_target", [] { return simd_target(); },
      "The instruction set in use, such as AVX2, AVX-512-VNNI or NEON.");
  module.def(
      "set_simd_target", [](const char* name) { Call::check(set_simd_target(name)); }, nb::arg("name"),
      "Forces an instruction set, while no kernel is running; \"\" returns to the best.");
}

/// tkern's executor survives a fork, but in the child PyTorch would wait for the threads that tkern started.
/// So the thread that forks lets its pool go first, and each process starts another when it needs one.
void release_threads_before_fork() {
  const nb::object at_fork = nb::getattr(nb::module_::import_("os"), "register_at_fork", nb::none());
  if (at_fork.is_none()) return;  // Windows
  at_fork(nb::arg("before") = nb::cpp_function([] { omp_pause_resource_all(omp_pause_soft); }));
}

/// For each format: how many channels are stored together, and in how many bytes.
nb::dict format_sizes() {
  nb::dict sizes;
  for (const Format format : kStorageFormats) {
    const int64_t channels = row_bytes(format, 1) == row_bytes(format, kGroupSize) ? kGroupSize : 1;
    sizes[format_name(format)] = nb::make_tuple(channels, row_bytes(format, channels));
  }
  return sizes;
}

}  // namespace
}  // namespace tkern::python

NB_MODULE(_core, module) {  // NOLINT: nanobind's names and signatures
  using namespace tkern::python;
  module.attr("schemas") = nb::list();
  module.attr("format_sizes") = format_sizes();
#ifdef TKERN_PYTHON_CUDA
  module.attr("built_with_cuda") = true;
#else
  module.attr("built_with_cuda") = false;
#endif
  release_threads_before_fork();
  define_settings(module);
  define_trace(module);
  define_lists(module);
  define_row_kernels(module);
  define_rope_kernels(module);
  define_attention_kernels(module);
  define_page_kernels(module);
  define_recurrent_kernels(module);
}
