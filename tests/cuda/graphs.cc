// Captured calls, whose kernels overlap and whose tables change between replays.
#include <functional>
#include <vector>

#include "cuda/mirror.h"
#include "support/scenario.h"
#include "support/test.h"
#include "tkern/cuda/tkern.cuh"

namespace tkern::test {
namespace {

class Graph {
 public:
  explicit Graph(const std::function<void()>& enqueue) {
    require(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    enqueue();
    require(cudaStreamEndCapture(test_stream(), &graph_));
    require(cudaGraphInstantiate(&executable_, graph_));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { require(cudaGraphExecDestroy(executable_)), require(cudaGraphDestroy(graph_)); }

  void replay() const { require(cudaGraphLaunch(executable_, test_stream())); }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

TEST(Graph, AReplayFollowsItsTablesAndEqualsADirectCall) {
  constexpr int64_t kTokens = 80, kPages = 200, kPageSize = 16;
  Random random(3);
  const auto tensor = [&](const Shape& shape) { return Array(Format::bf16, random.normal(shape)); };
  const Array q = tensor({kTokens, 4, 64}), weight = tensor({64});
  const Array k = tensor({3 * kPages, 2, kPageSize, 64}), v = tensor(k.shape());
  const Array normed(Format::bf16, q.shape()), replayed(Format::bf16, q.shape()),
      direct(Format::bf16, q.shape());
  const Array pages = indices(random.permutation(3 * kPages)).reshaped({3, kPages});
  const Array lengths = indices({1, 1, kTokens}), starts = indices({0, 1, 2, kTokens});

  Mirror m;
  const Scratch scratch = m.scratch(cuda::attention_scratch_bytes({3, kTokens, kPages * kPageSize, 4, 64}));
  const PageTable table = m(PageTable{pages, lengths, starts});
  const AnyView twins[] = {m(q), m(weight), m(normed), m(k), m(v), m(replayed), m(direct)};
  const auto step = [&](const AnyView& out) {
    TKERN_TRY(cuda::rms_norm(twins[0], twins[1], twins[2], {}, test_stream()));
    return cuda::paged_attention(twins[2], twins[3], twins[4], table, out, scratch, {}, test_stream());
  };
  const Graph graph([&] { EXPECT_OK(step(twins[5])); });

  const std::vector<std::vector<double>> steps = {
      {3200, 17, 100, 0, 1, 2}, {500, 0, 3000, 0, 76, 76}, {129, 2049, 40, 0, 40, 41}};
  for (const std::vector<double>& tables : steps) {
    lengths.assign(Values({3}, {tables[0], tables[1], tables[2]}));
    starts.assign(Values({4}, {tables[3], tables[4], tables[5], kTokens}));
    m.refresh();
    graph.replay();
    ASSERT_OK(m.finish(step(twins[6])));
    EXPECT_TRUE(same_bits(replayed, direct));
    ASSERT_OK(backend::paged_attention(normed, k, v, {pages, lengths, starts}, direct));
    EXPECT_TRUE(same_bits(replayed, direct)) << "with scratch for exactly these lengths";
  }
}

// Prefill and decode guess their first task while the kernel before them still runs.
TEST(Graph, AttentionFollowsTablesThatTheKernelBeforeItWritesLast) {
  constexpr int64_t kWords = 1 << 22, kPages = 40, kKeys = 600;
  Random random(4);
  const Array kv(Format::bf16, random.normal({kPages, 2, 16, 64}));
  const Array stale(Format::i32, Shape{kWords}), fresh(Format::i32, Shape{kWords});
  const auto as_floats = [](const AnyView& words) {
    return view(static_cast<float*>(words.data), kWords / 1024, 1024);
  };
  const auto table_in = [&](const AnyView& words) {
    const auto* end = static_cast<const int32_t*>(words.data) + kWords;
    return PageTable{view(end - 3 - kPages, 1, kPages), view(end - 3, 1), view(end - 2, 2)};
  };
  for (const int64_t queries : {1, 40}) {
    const Array q(Format::bf16, random.normal({queries, 2, 64}));
    const Array out(Format::bf16, q.shape()), want(Format::bf16, q.shape());
    const Array lengths = indices({kKeys, 0, queries});
    fresh.fill_bytes(0);
    fresh.slice(0, kWords - 3 - kPages, kPages).assign(indices(random.permutation(kPages)).values());
    fresh.slice(0, kWords - 3, 3).assign(lengths.values());
    for (const int junk : {0, 1, 0x7F, 0x80}) {
      stale.fill_bytes(static_cast<uint8_t>(junk));
      if (junk == 1) stale.slice(0, kWords - 3, 3).assign(lengths.values());  // only the page ids are wrong
      Mirror m;
      const AnyView twins[] = {m(fresh), m(stale), m(q), m(kv), m(out), m(want)};
      const Scratch scratch = m.scratch(cuda::attention_scratch_bytes({1, queries, kKeys, 2, 64}));
      const auto attend = [&](const AnyView& words, const AnyView& target) {
        return cuda::paged_attention(twins[2], twins[3], twins[3], table_in(words), target, scratch, {},
                                     test_stream());
      };
      const Graph graph([&] {
        EXPECT_OK(cuda::convert(as_floats(twins[0]), as_floats(twins[1]), {}, test_stream()));
        EXPECT_OK(attend(twins[1], twins[4]));
      });
      graph.replay();
      EXPECT_OK(m.finish(attend(twins[0], twins[5])));
      EXPECT_TRUE(same_bits(out, want)) << queries << " queries, junk " << junk;
    }
  }
}

}  // namespace
}  // namespace tkern::test
