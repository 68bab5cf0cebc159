// The kernels that carry a state for each sequence.
#include "call.h"

namespace tkern::python {
namespace {

StateBatch read_state_batch(Call& call) {
  return {call.optional_input("query_lens"), call.optional_input("slots"),
          call.optional_input("snapshot_slots")};
}

void linear_attention(Call& call) {
  const AnyView q = call.input("q"), k = call.input("k"), v = call.input("v"), state = call.output("state");
  const AnyView out = call.output("out");
  const StateBatch batch = read_state_batch(call);
  const LinearAttentionOptions options{call.optional_input("decay"),
                                       call.optional_input("beta"),
                                       call.optional_single("scale"),
                                       call.flag("normalize_qk"),
                                       call.flag("tiled_heads"),
                                       call.flag("sigmoid_beta"),
                                       call.optional_input("log_rate"),
                                       call.optional_input("decay_bias"),
                                       call.optional_input("initial_state")};
  const LinearAttentionLimits limits{batch.query_starts.present() ? v.extents[0] : 0, v.extents[1],
                                     q.extents[2], v.extents[2], options.decay.rank == 3};
  call.run([&](const auto& device) {
    return seam::linear_attention(device, q, k, v, state, batch, out,
                                  device.scratch_of(seam::linear_attention_scratch(device, limits)), options);
  });
}

void causal_conv(Call& call) {
  const AnyView x = call.input("x"), weight = call.input("weight"), state = call.output("state");
  const AnyView out = call.output("out");
  const StateBatch batch = read_state_batch(call);
  call.run(TKERN_OPERATION(causal_conv), x, weight, state, batch, out,
           ConvOptions{call.optional_input("bias"), call.flag("silu"), call.integer("dilation")});
}

}  // namespace

void define_recurrent_kernels(nb::module_& module) {
  const std::string batch =
      "Tensor! state, Tensor! out, Tensor? query_starts=None, Tensor? slots=None, Tensor? "
      "snapshot_slots=None, ";
  define(
      module,
      "linear_attention(Tensor q, Tensor k, Tensor v, " + batch +
          "Tensor? decay=None, Tensor? beta=None, float? scale=None, bool normalize_qk=False, "
          "bool tiled_heads=False, bool sigmoid_beta=False, Tensor? log_rate=None, Tensor? decay_bias=None, "
          "Tensor? initial_state=None)",
      linear_attention);
  define(
      module,
      "causal_conv(Tensor x, Tensor weight, " + batch + "Tensor? bias=None, bool silu=False, int dilation=1)",
      causal_conv);
}

}  // namespace tkern::python
