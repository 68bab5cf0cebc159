// Where ggml's CPU back end offers each node to its accelerators, tkern.cmake has it call these functions
// instead. They take attention and pass on the rest. Only this file knows ggml's private headers.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

#include "attention_node.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "tkern/simd.h"
#include "traits.h"

namespace tkern::llama_cpp {
namespace {

constexpr NodeLayout kLayout{TKERN_GGML_HAS_KV_ROWS != 0, TKERN_GGML_HAS_KEY_BOUND != 0};

enum class Mode { off, on, report };

Mode read_mode() {
  const char* setting = std::getenv("TKERN_GGML");
  const std::string_view text = setting != nullptr && setting[0] != '\0' ? setting : "1";
  if (text != "0" && text != "1" && text != "report") {
    GGML_LOG_WARN("tkern: TKERN_GGML must be 0, 1 or report, not %s; leaving attention to ggml\n", setting);
    return Mode::off;
  }
  if (text == "0") return Mode::off;
  GGML_LOG_INFO("tkern: serving CPU flash attention with %s; TKERN_GGML=0 turns this off\n", simd_target());
  return text == "1" ? Mode::on : Mode::report;
}

Mode mode() {
  static const Mode kMode = read_mode();
  return kMode;
}

/// Counts nodes by what became of them, and prints that at exit.
class Report {
 public:
  void count(const Status& status) {
    const std::lock_guard lock(mutex_);
    ++(status.ok() ? served_ : declined_[status.message()]);
  }

  ~Report() {
    std::fprintf(stderr, "tkern: served %lld attention nodes\n", served_);
    for (const auto& [reason, nodes] : declined_)
      std::fprintf(stderr, "tkern: left %lld to ggml: %s\n", nodes, reason.c_str());
  }

 private:
  std::mutex mutex_;
  long long served_ = 0;
  std::map<std::string, long long> declined_;
};

/// The start of ggml's work buffer. The first thread writes it, and all read it after a barrier.
struct SharedPlan {
  AttentionPlan plan;
  Status status;
};

bool is_attention(const ggml_tensor& node) {
  return node.op == GGML_OP_FLASH_ATTN_EXT && mode() != Mode::off;
}

/// ggml's tests judge a back end by its plain path, which must stay its own.
bool wants_reference([[maybe_unused]] const ggml_compute_params& params) {
#if TKERN_GGML_HAS_REFERENCE
  return params.use_ref;
#else
  return false;
#endif
}

thread_local bool asking_ggml = false;

/// What ggml's own kernel needs, in case a node goes back to it.
size_t ggml_work_bytes(const ggml_tensor& node, int threads) {
  auto* only = const_cast<ggml_tensor*>(&node);
  ggml_cgraph graph{};
  graph.size = graph.n_nodes = 1;
  graph.nodes = &only;
  asking_ggml = true;
  const size_t bytes = ggml_graph_plan(&graph, threads, nullptr).work_size;
  asking_ggml = false;
  return bytes;
}

/// Every thread enters, and all give the same answer.
Status attend(const ggml_compute_params& params, const ggml_tensor& node) {
  TKERN_TRY(check_attention(node, kLayout));
  TKERN_REQUIRE(params.wsize > sizeof(SharedPlan), "ggml's work buffer: was not sized for this node");
  auto* shared = static_cast<SharedPlan*>(params.wdata);
  for (int64_t call = 0, calls = call_count(node); call < calls; ++call) {
    if (call > 0) ggml_barrier(params.threadpool);
    if (params.ith == 0) {
      new (shared) SharedPlan;
      shared->status =
          plan_call(node, call, {shared + 1, params.wsize - sizeof(SharedPlan)}, params.nth, shared->plan);
    }
    ggml_barrier(params.threadpool);
    if (!shared->status.ok()) {
      const Status failure = shared->status;
      ggml_barrier(params.threadpool);  // ggml's kernel will overwrite the buffer.
      return failure;
    }
    run_attention(shared->plan, params.ith, params.nth);
    if (!shared->plan.needs_finish()) continue;
    ggml_barrier(params.threadpool);
    finish_attention(shared->plan, params.ith, params.nth);
  }
  return {};
}

}  // namespace

extern "C" bool tkern_ggml_work_size(int threads, const ggml_tensor* node, size_t* bytes) {
  if (!is_attention(*node) || asking_ggml || !check_attention(*node, kLayout).ok()) {
    return ggml_cpu_extra_work_size(threads, node, bytes);
  }
  *bytes = std::max(sizeof(SharedPlan) + work_bytes(*node, threads), ggml_work_bytes(*node, threads));
  return true;
}

extern "C" bool tkern_ggml_compute_forward(ggml_compute_params* params, ggml_tensor* node) {
  if (is_attention(*node) && !wants_reference(*params)) {
    const Status status = attend(*params, *node);
    if (params->ith == 0 && mode() == Mode::report) {
      static Report report;
      report.count(status);
    }
    if (status.ok()) return true;
  }
  return ggml_cpu_extra_compute_forward(params, node);
}

static_assert(
    std::is_same_v<decltype(tkern_ggml_work_size), decltype(ggml_cpu_extra_work_size)> &&
        std::is_same_v<decltype(tkern_ggml_compute_forward), decltype(ggml_cpu_extra_compute_forward)>,
    "this ggml calls its accelerators with other arguments");

}  // namespace tkern::llama_cpp
