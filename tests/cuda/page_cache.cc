#include "tkern/cuda/page_cache.h"

#include <vector>

#include "cuda/mirror.h"
#include "support/test.h"

namespace tkern::test {
namespace {

constexpr size_t kBytes = 256;

/// A cache of three pages, over host pages whose bytes all start out as their id.
struct Cached {
  std::vector<uint8_t> host;
  Mirror mirror;
  Trace trace;
  cuda::PageCache cache;

  explicit Cached(cuda::Eviction eviction)
      : cache(mirror.scratch(3 * kBytes + 15), {eviction, &trace}, test_stream()) {
    for (size_t i = 0; i < 8 * kBytes; ++i) host.push_back(static_cast<uint8_t>(i / kBytes));
  }

  [[nodiscard]] cuda::HostPage page(uint64_t id) const {
    return {id, &host[id * kBytes], kBytes, static_cast<int64_t>(id) * 16};
  }

  void expect_bytes(const void* address, uint64_t value, size_t count = kBytes) {
    std::vector<uint8_t> bytes(count);
    require(cudaMemcpyAsync(bytes.data(), address, count, cudaMemcpyDeviceToHost, test_stream()));
    EXPECT_OK(mirror.finish({}));
    EXPECT_EQ(bytes, std::vector<uint8_t>(count, static_cast<uint8_t>(value)));
  }

  void* acquire(uint64_t id) {
    const cuda::HostPage wanted = page(id);
    void* address = nullptr;
    EXPECT_OK(cache.acquire(&wanted, 1, &address));
    expect_bytes(address, host[id * kBytes]);
    return address;
  }

  /// Uses the page once, and says whether it was there already.
  bool hits(uint64_t id) {
    const uint64_t before = trace.cache_hits;
    void* address = acquire(id);
    EXPECT_OK(cache.release(&address, 1));
    return trace.cache_hits > before;
  }
};

TEST(PageCache, EachPolicyEvictsItsOwnVictim) {
  const std::pair<cuda::Eviction, uint64_t> victims[] = {
      {cuda::Eviction::fifo, 2}, {cuda::Eviction::lru, 3}, {cuda::Eviction::keep_newest, 1}};
  for (const auto& [eviction, victim] : victims) {
    Cached cached(eviction);
    for (const uint64_t id : {2U, 3U, 1U, 2U, 4U}) cached.hits(id);
    EXPECT_EQ(cached.trace.cache_hits, 1U);
    EXPECT_EQ(cached.trace.cache_misses, 4U);
    EXPECT_EQ(cached.trace.cache_evictions, 1U);
    EXPECT_EQ(cached.trace.uploaded_bytes, 4 * kBytes);
    for (uint64_t id = 1; id <= 4; ++id) EXPECT_TRUE(id == victim || cached.hits(id)) << id;
    EXPECT_FALSE(cached.hits(victim));
  }
}

TEST(PageCache, APageInUseIsNeverEvicted) {
  Cached cached(cuda::Eviction::fifo);
  void* held[] = {cached.acquire(0), cached.acquire(1)};
  for (uint64_t id = 2; id < 8; ++id) EXPECT_FALSE(cached.hits(id));
  const cuda::HostPage two[] = {cached.page(2), cached.page(3)};
  void* addresses[2] = {};
  EXPECT_EQ(cached.cache.acquire(two, 2, addresses).code(), StatusCode::scratch_too_small);
  EXPECT_EQ(addresses[0], nullptr);
  cached.expect_bytes(held[0], 0), cached.expect_bytes(held[1], 1);
  EXPECT_FALSE(cached.hits(2)) << "the failed call left a page that it had not uploaded";
  ASSERT_OK(cached.cache.release(held, 2));
  EXPECT_OK(cached.cache.acquire(two, 2, addresses));
}

TEST(PageCache, ABatchKeepsItsOwnHitsAndUploadsARepeatedPageOnce) {
  Cached cached(cuda::Eviction::fifo);
  for (const uint64_t id : {0U, 1U, 2U}) cached.hits(id);
  const cuda::HostPage pages[] = {cached.page(4), cached.page(5), cached.page(0), cached.page(4)};
  void* addresses[4] = {};
  ASSERT_OK(cached.cache.acquire(pages, 4, addresses));
  for (int i = 0; i < 4; ++i) cached.expect_bytes(addresses[i], pages[i].id);
  EXPECT_EQ(cached.trace.uploaded_bytes, 5 * kBytes);
  EXPECT_OK(cached.cache.release(addresses, 4));
  EXPECT_REJECTED("not a page in use", cached.cache.release(addresses, 1));
}

TEST(PageCache, AnInvalidatedPageIsUploadedAgainWhileItsUserKeepsTheOldCopy) {
  Cached cached(cuda::Eviction::lru);
  void* old = cached.acquire(1);
  std::fill_n(&cached.host[kBytes], kBytes, 99);
  cached.cache.invalidate(1);
  EXPECT_FALSE(cached.hits(1));
  cached.expect_bytes(old, 1);
  ASSERT_OK(cached.cache.release(&old, 1));
  EXPECT_EQ(cached.cache.used_bytes(), kBytes);
  EXPECT_TRUE(cached.hits(1));
}

TEST(PageCache, PagesOfAnySizeStayIntactAndWithinTheBudget) {
  Cached cached(cuda::Eviction::lru);
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    cuda::HostPage page = cached.page(static_cast<uint64_t>(random.integer(0, 7)));
    page.bytes = 18 + 34 * page.id;
    if (random.chance(0.1)) cached.cache.invalidate(page.id);
    void* address = nullptr;
    ASSERT_OK(cached.cache.acquire(&page, 1, &address));
    cached.expect_bytes(address, page.id, page.bytes);
    ASSERT_OK(cached.cache.release(&address, 1));
    ASSERT_LE(cached.cache.used_bytes(), 3 * kBytes);
  }
  const cuda::HostPage whole{9, cached.host.data(), 3 * kBytes},
      too_large{10, cached.host.data(), 4 * kBytes};
  void* address = nullptr;
  EXPECT_REJECTED("budget", cached.cache.acquire(&too_large, 1, &address));
  EXPECT_OK(cached.cache.acquire(&whole, 1, &address)) << "the gaps have not joined up again";
}

TEST(PageCache, BadArgumentsAreNamedAndPinNothing) {
  Cached cached(cuda::Eviction::lru);
  cuda::PageCache& cache = cached.cache;
  const cuda::HostPage page = cached.page(1), empty{2}, shrunk{1, page.data, kBytes / 2};
  void* address = nullptr;
  EXPECT_FALSE(cached.hits(1));
  EXPECT_REJECTED("count: must not be negative", cache.acquire(&page, -1, &address));
  EXPECT_REJECTED("must not be null", cache.acquire(nullptr, 1, &address));
  EXPECT_REJECTED("must not be null", cache.acquire(&page, 1, nullptr));
  EXPECT_REJECTED("page 0 has no data", cache.acquire(&empty, 1, &address));
  EXPECT_REJECTED("page 0 has changed its size", cache.acquire(&shrunk, 1, &address));
  EXPECT_REJECTED("count: must not be negative", cache.release(&address, -1));
  EXPECT_REJECTED("addresses: is null", cache.release(nullptr, 1));
  EXPECT_EQ(address, nullptr);
  cache.invalidate(1);
  EXPECT_EQ(cache.used_bytes(), 0U);
  Cached unknown(static_cast<cuda::Eviction>(3));
  EXPECT_REJECTED("eviction: 3", unknown.cache.acquire(&page, 1, &address));
}

}  // namespace
}  // namespace tkern::test
