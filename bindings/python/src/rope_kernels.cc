// RoPE's tables and rotations, and the pass before attention that includes one.
#include <algorithm>

#include "call.h"
#include "lists.h"

namespace tkern::python {
namespace {

template <class Real>
std::vector<Real> read_numbers(Call& call, const char* name) {
  std::vector<Real> numbers;
  for (const nb::handle item : to_tuple(name, call.next())) {
    numbers.push_back(std::is_same_v<Real, float> ? to_single(name, item)
                                                  : static_cast<Real>(to_double(name, item)));
  }
  return numbers;
}

void scaled_rope_table(Call& call) {
  const AnyView positions = call.input("positions"), cos = call.output("cos"), sin = call.output("sin");
  RopeConfig config;
  config.scaling = static_cast<RopeScaling>(
      call.choice("scaling", {"default", "linear", "dynamic", "llama3", "yarn", "longrope", "proportional"}));
  config.theta = call.real("theta");
  config.max_positions = call.integer("max_positions");
  config.original_max_positions = call.integer("original_max_position_embeddings");
  config.length = call.integer("length");
  config.factor = call.real("factor");
  config.low_freq_factor = call.real("low_freq_factor");
  config.high_freq_factor = call.real("high_freq_factor");
  config.beta_fast = call.real("beta_fast");
  config.beta_slow = call.real("beta_slow");
  config.truncate = call.flag("truncate");
  config.attention_factor = call.real("attention_factor");
  config.mscale = call.real("mscale");
  config.mscale_all_dim = call.real("mscale_all_dim");
  const std::vector<float> short_factors = read_numbers<float>(call, "short_factor");
  const std::vector<float> long_factors = read_numbers<float>(call, "long_factor");
  config.short_factors = view(short_factors.data(), short_factors.size());
  config.long_factors = view(long_factors.data(), long_factors.size());
  config.partial_rotary_factor = call.real("partial_rotary_factor");
  config.alpha = call.real("alpha");
  config.short_mscale = call.real("short_mscale");
  config.long_mscale = call.real("long_mscale");
  RopeFrequencies frequencies;
  Call::check(rope_frequencies(config, 2 * cos.extents[cos.rank - 1], frequencies));
  call.run(TKERN_OPERATION(rope_table), frequencies, positions, cos, sin);
}

void rope_table(Call& call) {
  const AnyView positions = call.input("positions"), cos = call.output("cos"), sin = call.output("sin");
  const std::vector<double> values = read_numbers<double>(call, "frequencies");
  RopeFrequencies frequencies{static_cast<int64_t>(values.size()), call.real("magnitude"), {}};
  if (frequencies.pairs != cos.extents[cos.rank - 1] || frequencies.pairs > kMaxRopePairs) {
    raise(PyExc_ValueError, "frequencies: must be rotary_dim / 2 numbers and at most %lld, not %zu",
          detail::lld(kMaxRopePairs), values.size());
  }
  std::copy(values.begin(), values.end(), frequencies.values);
  call.run(TKERN_OPERATION(rope_table), frequencies, positions, cos, sin);
}

RopeOptions read_rope_options(Call& call) {
  RopeOptions options;
  options.pairing = call.flag("interleaved") ? RopePairing::neighbors : RopePairing::halves;
  int axis = 0;
  for (const nb::handle item : call.skip_none() ? nb::tuple() : to_tuple("sections", call.next())) {
    if (axis == kMaxRopeAxes) raise(PyExc_ValueError, "sections: there may be at most %d", kMaxRopeAxes);
    options.sections[axis++] =
        static_cast<int32_t>(std::clamp<int64_t>(to_integer("sections", item), -1, INT32_MAX));
  }
  options.interleaved_sections = call.flag("interleaved_sections");
  return options;
}

void rope(Call& call) {
  const AnyView x = call.input("x"), cos = call.input("cos"), sin = call.input("sin");
  const AnyView positions = call.optional_input("positions"), out = call.output("out");
  call.run(TKERN_OPERATION(rope), x, cos, sin, positions, out, read_rope_options(call));
}

void rope_qk(Call& call) {
  const AnyView q = call.input("q"), k = call.input("k"), cos = call.input("cos"), sin = call.input("sin");
  const AnyView positions = call.optional_input("positions");
  const AnyView q_out = call.output("out[0]"), k_out = call.output("out[1]");
  call.run(TKERN_OPERATION(rope_qk), q, k, cos, sin, positions, q_out, k_out, read_rope_options(call));
}

void prepare_attention(Call& call) {
  const AnyView q = call.input("q"), k = call.input("k"), v = call.optional_input("v");
  const AnyView cos = call.optional_input("cos"), sin = call.optional_input("sin");
  const AnyView positions = call.optional_input("positions");
  PageArgument k_pages = read_pages(call, "k_pages", Access::write);
  PageArgument v_pages = call.skip_none() ? PageArgument{} : read_pages(call, "v_pages", Access::write);
  const AnyView slots = call.input("slots"), out = call.output("out");
  const PrepareOptions options{call.optional_input("q_norm_weight"),
                               call.optional_input("k_norm_weight"),
                               {call.single("eps"), call.single("weight_offset")},
                               read_rope_options(call),
                               call.flag("hadamard"),
                               {k_pages.scale, v_pages.scale}};
  call.run([&](const auto& device) {
    TKERN_TRY(device.share(k_pages.pages.list, v_pages.pages.list));
    return seam::prepare_attention(device, q, k, v, cos, sin, positions, out, k_pages.pages, v_pages.pages,
                                   slots, options);
  });
}

}  // namespace

void define_rope_kernels(nb::module_& module) {
  const std::string table = "(Tensor positions, Tensor! cos, Tensor! sin, ";
  const std::string rotation =
      "bool interleaved=False, int[]? sections=None, bool interleaved_sections=False";
  define(module, "rope_table" + table + "float[] frequencies, float magnitude=1.0)", rope_table);
  define(module,
         "scaled_rope_table" + table +
             "str scaling, float theta, int max_positions, int original_max_positions, SymInt length, "
             "float factor, float low_freq_factor, float high_freq_factor, float beta_fast, float beta_slow, "
             "bool truncate, float attention_factor, float mscale, float mscale_all_dim, "
             "float[] short_factor, float[] long_factor, float partial_rotary_factor=1.0, float alpha=0.0, "
             "float short_mscale=0.0, float long_mscale=0.0)",
         scaled_rope_table);
  define(module, "rope(Tensor x, Tensor cos, Tensor sin, Tensor? positions, Tensor! out, " + rotation + ")",
         rope);
  define(module,
         "rope_qk(Tensor q, Tensor k, Tensor cos, Tensor sin, Tensor? positions, Tensor! q_out, "
         "Tensor! k_out, " +
             rotation + ")",
         rope_qk);
  define(module,
         "prepare_attention(Tensor q, Tensor k, Tensor? v, Tensor? cos, Tensor? sin, Tensor? positions, "
         "Stored! k_pages, Stored!? v_pages, Tensor slots, Tensor! out, Tensor? q_norm_weight=None, "
         "Tensor? k_norm_weight=None, float eps=1e-6, float weight_offset=0.0, " +
             rotation + ", bool hadamard=False)",
         prepare_attention);
}

}  // namespace tkern::python
