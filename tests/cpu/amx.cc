// A host that uses AMX itself finds its tiles shaped as it left them.
#include <array>
#include <string_view>

#include "support/scenario.h"
#include "support/test.h"
#include "tkern/linear.h"
#include "tkern/simd.h"

#ifdef __x86_64__
namespace tkern::test {
namespace {

using TileShapes = std::array<uint8_t, 64>;

TileShapes tile_shapes() {
  TileShapes shapes{};
  asm volatile("sttilecfg %0" : "=m"(shapes));
  return shapes;
}

TEST(Amx, TheHostKeepsItsTileShapes) {
  if (std::string_view(simd_target()) != "AVX-512-AMX") GTEST_SKIP() << "this target has no tiles";
  TileShapes own{};
  own[0] = 1, own[16] = 32, own[48] = 5;  // one tile of 5 rows of 32 bytes
  backend::settings().threads = 1;
  for (const TileShapes& shapes : {own, TileShapes{}}) {
    asm volatile("ldtilecfg %0" : : "m"(shapes));
    const Scenario scenario =
        make_scenario({{{40, 50}}, 1, 1, 64}, {Format::bf16, Format::bf16, Format::bf16}, 1);
    EXPECT_TRUE(accurate(scenario, run(scenario)));
    EXPECT_EQ(tile_shapes(), shapes);

    const bf16 x[] = {to_bf16(3.0F)};
    float y = 0.0F;
    EXPECT_TRUE(linear(view(x, 1, 1), view(x, 1, 1), view(&y, 1, 1)).ok());
    EXPECT_EQ(y, 9.0F);
    EXPECT_EQ(tile_shapes(), shapes);
  }
}

}  // namespace
}  // namespace tkern::test
#endif
