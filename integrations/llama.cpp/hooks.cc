// Where ggml's CPU back end offers each node to its accelerators, tkern.cmake has it call these functions
// instead. They take attention, linear attention and projections. Only this file knows ggml's private
// headers.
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
#include "delta_node.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "linear_node.h"
#include "tkern/simd.h"
#include "traits.h"

namespace tkern::llama_cpp {
namespace {

constexpr NodeLayout kLayout{TKERN_GGML_HAS_KV_ROWS != 0, TKERN_GGML_HAS_KEY_BOUND != 0};

enum class Mode { off, attention, on, report };

Mode read_mode() {
  const char* setting = std::getenv("TKERN_GGML");
  const std::string_view text = setting != nullptr && setting[0] != '\0' ? setting : "1";
  if (text != "0" && text != "1" && text != "attention" && text != "report") {
    GGML_LOG_WARN("tkern: TKERN_GGML must be 0, 1, attention or report, not %s; leaving all to ggml\n",
                  setting);
    return Mode::off;
  }
  if (text == "0") return Mode::off;
  GGML_LOG_INFO("tkern: serving CPU nodes with %s; TKERN_GGML=0 turns this off\n", simd_target());
  if (text == "attention") return Mode::attention;
  return text == "1" ? Mode::on : Mode::report;
}

Mode mode() {
  static const Mode kMode = read_mode();
  return kMode;
}

/// Counts nodes by what became of them, and prints that at exit.
class Report {
 public:
  void count(const ggml_tensor& node, const Status& status) {
    const std::lock_guard lock(mutex_);
    const std::string name = ggml_op_name(node.op);
    ++(status.ok() ? served_[name] : declined_[name + ", " + status.message()]);
  }

  ~Report() {
    for (const auto& [name, nodes] : served_)
      std::fprintf(stderr, "tkern: served %lld %s\n", nodes, name.c_str());
    for (const auto& [reason, nodes] : declined_)
      std::fprintf(stderr, "tkern: left %lld to ggml: %s\n", nodes, reason.c_str());
  }

 private:
  std::mutex mutex_;
  std::map<std::string, long long> served_, declined_;
};

/// The start of ggml's work buffer. The first thread writes it, and all read it after a barrier.
struct SharedPlan {
  AttentionPlan plan;
  Status status;
};

bool is_attention(const ggml_tensor& node) {
  return node.op == GGML_OP_FLASH_ATTN_EXT && mode() != Mode::off;
}

bool is_delta_net([[maybe_unused]] const ggml_tensor& node) {
#if TKERN_GGML_HAS_DELTA_NET
  return node.op == GGML_OP_GATED_DELTA_NET && mode() != Mode::off;
#else
  return false;
#endif
}

/// Only where tkern's product has been the faster: not against Arm's f16 or x86's bf16 instructions.
bool is_fast_projection(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT || mode() == Mode::off || mode() == Mode::attention) return false;
  static const bool kHasAvx = std::string_view(simd_target()).substr(0, 3) == "AVX";
  return kHasAvx && is_projection(node) &&
         (node.src[0]->type != GGML_TYPE_BF16 || ggml_cpu_has_avx512_bf16() == 0);
}

/// With fewer rows, fetching the weights takes the time, and threads need not meet to share that evenly.
bool has_many_rows(const ggml_tensor& node) { return ggml_nrows(&node) > 64; }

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

/// The start of ggml's work buffer while the first thread makes a call, and the others are its executor.
struct Job {
  Executor::Task task = nullptr;  ///< Null once the call has returned.
  void* argument = nullptr;
  int count = 0;
  Status status;
};

void hand_out(void* context, int count, Executor::Task task, void* argument) {
  const auto& params = *static_cast<const ggml_compute_params*>(context);
  new (params.wdata) Job{task, argument, count, {}};
  ggml_barrier(params.threadpool);
  task(argument, 0);
  ggml_barrier(params.threadpool);
}

/// Every thread enters, the first runs `call(executor)`, and all return its status. The others are awake
/// anyway, so no call is too short to share.
template <class Call>
Status with_executor(ggml_compute_params& params, const Call& call) {
  TKERN_REQUIRE(params.wsize >= sizeof(Job), "ggml's work buffer: was not sized for this node");
  const auto* job = static_cast<const Job*>(params.wdata);
  if (params.ith == 0) {
    const Status status = call(Executor{hand_out, &params, params.nth, [](void*) { return int64_t{0}; }});
    new (params.wdata) Job{nullptr, nullptr, 0, status};
  }
  for (ggml_barrier(params.threadpool); job->task != nullptr; ggml_barrier(params.threadpool)) {
    if (params.ith < job->count) job->task(job->argument, params.ith);
    ggml_barrier(params.threadpool);
  }
  const Status status = job->status;
  if (!status.ok()) ggml_barrier(params.threadpool);  // ggml's kernel will overwrite the buffer.
  return status;
}

Status multiply(ggml_compute_params& params, const ggml_tensor& node) {
  if (!has_many_rows(node)) return project_share(node, params.ith, params.nth);
  return with_executor(params, [&](const Executor& executor) { return project(node, executor); });
}

Status recur(ggml_compute_params& params, const ggml_tensor& node) {
  TKERN_TRY(check_delta_net(node));
  return with_executor(params, [&](const Executor& executor) {
    return run_delta_net(node, {static_cast<Job*>(params.wdata) + 1, params.wsize - sizeof(Job)}, executor);
  });
}

/// What tkern needs of ggml's work buffer; 0 for a node that it does not take.
size_t own_work_bytes(const ggml_tensor& node, int threads) {
  if (is_attention(node) && check_attention(node, kLayout).ok())
    return sizeof(SharedPlan) + work_bytes(node, threads);
  if (is_delta_net(node) && check_delta_net(node).ok())
    return sizeof(Job) + delta_net_work_bytes(node, threads);
  return is_fast_projection(node) && has_many_rows(node) ? sizeof(Job) : 0;
}

bool is_served(const ggml_compute_params& params, const ggml_tensor& node, const Status& status) {
  if (params.ith == 0 && mode() == Mode::report) {
    static Report report;
    report.count(node, status);
  }
  return status.ok();
}

}  // namespace

extern "C" bool tkern_ggml_work_size(int threads, const ggml_tensor* node, size_t* bytes) {
  const size_t own = asking_ggml ? 0 : own_work_bytes(*node, threads);
  if (own == 0) return ggml_cpu_extra_work_size(threads, node, bytes);
  *bytes = std::max(own, ggml_work_bytes(*node, threads));
  return true;
}

/// ggml's own accelerators come first wherever they may have repacked a node's weights.
extern "C" bool tkern_ggml_compute_forward(ggml_compute_params* params, ggml_tensor* node) {
  if (is_fast_projection(*node) && !wants_reference(*params) && has_unpacked_amx_weights(*node) &&
      is_served(*params, *node, multiply(*params, *node)))
    return true;
  if (ggml_cpu_extra_compute_forward(params, node)) return true;
  if (wants_reference(*params)) return false;
  if (is_attention(*node)) return is_served(*params, *node, attend(*params, *node));
  if (is_delta_net(*node)) return is_served(*params, *node, recur(*params, *node));
  return is_fast_projection(*node) && is_served(*params, *node, multiply(*params, *node));
}

static_assert(
    std::is_same_v<decltype(tkern_ggml_work_size), decltype(ggml_cpu_extra_work_size)> &&
        std::is_same_v<decltype(tkern_ggml_compute_forward), decltype(ggml_cpu_extra_compute_forward)>,
    "this ggml calls its accelerators with other arguments");

}  // namespace tkern::llama_cpp
