// Norms, gates, softmax and the other kernels that work row by row.
#include "call.h"

namespace tkern::python {
namespace {

/// Saved programs fix the type of `weight`, so a norm without one is a kernel of its own.
template <bool Weighted>
AnyView read_weight(Call& call) {
  return Weighted ? call.input("weight") : AnyView{};
}

template <class Options = NormOptions>
Options read_norm_options(Call& call) {
  return {call.single("eps"), call.single("weight_offset")};
}

template <bool Weighted>
void rms_norm(Call& call) {
  const AnyView x = call.input("x"), weight = read_weight<Weighted>(call), out = call.output("out");
  call.run(TKERN_OPERATION(rms_norm), x, weight, out, read_norm_options(call));
}

template <bool Weighted>
void add_rms_norm(Call& call) {
  const AnyView x = call.input("x"), update = call.input("update"), weight = read_weight<Weighted>(call);
  const AnyView sum = call.optional_output("out[0]"), out = call.output("out[1]");
  call.run(TKERN_OPERATION(add_rms_norm), x, update, weight, sum, out, read_norm_options(call));
}

template <bool Weighted>
void gated_rms_norm(Call& call) {
  const AnyView x = call.input("x"), gate = call.input("gate"), weight = read_weight<Weighted>(call);
  const AnyView out = call.output("out");
  call.run(TKERN_OPERATION(gated_rms_norm), x, gate, weight, out, read_norm_options(call));
}

void layer_norm(Call& call) {
  const AnyView x = call.input("x"), weight = call.optional_input("weight"),
                bias = call.optional_input("bias");
  const AnyView out = call.output("out");
  call.run(TKERN_OPERATION(layer_norm), x, weight, bias, out, read_norm_options<LayerNormOptions>(call));
}

void add_layer_norm(Call& call) {
  const AnyView x = call.input("x"), update = call.input("update");
  const AnyView weight = call.optional_input("weight"), bias = call.optional_input("bias");
  const AnyView sum = call.optional_output("out[0]"), out = call.output("out[1]");
  call.run(TKERN_OPERATION(add_layer_norm), x, update, weight, bias, sum, out,
           read_norm_options<LayerNormOptions>(call));
}

Activation read_activation(Call& call) {
  return static_cast<Activation>(call.choice(
      "activation",
      {"silu", "gelu_erf", "gelu_tanh", "relu", "sigmoid", "clamped_silu", "quick_gelu", "relu_squared"}));
}

void activate(Call& call) {
  const AnyView x = call.input("x"), out = call.output("out");
  call.run(TKERN_OPERATION(activate), x, out, read_activation(call));
}

void gated_activation(Call& call) {
  const AnyView gate = call.input("gate"), up = call.optional_input("up"), out = call.output("out");
  const GateOptions options{read_activation(call), call.single("alpha"), call.single("limit"),
                            call.flag("interleaved")};
  if (!up.present()) return call.run(TKERN_OPERATION(gated_activation), gate, out, options);
  call.run(TKERN_OPERATION(gated_activation), gate, up, out, options);
}

void softmax(Call& call) {
  const AnyView scores = call.input("scores"), mask = call.optional_input("mask"), out = call.output("out");
  call.run(TKERN_OPERATION(softmax), scores, out,
           SoftmaxOptions{call.single("scale"), mask, call.flag("causal")});
}

void hadamard(Call& call) {
  const AnyView x = call.input("x"), out = call.output("out");
  call.run(TKERN_OPERATION(hadamard), x, out);
}

void linear(Call& call) {
  const AnyView x = call.input("x"), weight = call.input("weight"), bias = call.optional_input("bias");
  call.run(TKERN_OPERATION(linear), x, weight, call.output("out"), LinearOptions{bias});
}

void convert(Call& call) {
  const Stored x = call.stored("x"), out = call.stored("out", Access::write);
  call.run(TKERN_OPERATION(convert), x.view, out.view, ConvertOptions{x.scale, out.scale});
}

}  // namespace

void define_row_kernels(nb::module_& module) {
  const std::string norm = "Tensor! out, float eps=1e-6, float weight_offset=0.0)";
  define(module, "rms_norm(Tensor x, Tensor weight, " + norm, rms_norm<true>);
  define(module, "add_rms_norm(Tensor x, Tensor update, Tensor weight, Tensor!? sum, " + norm,
         add_rms_norm<true>);
  define(module, "gated_rms_norm(Tensor x, Tensor gate, Tensor weight, " + norm, gated_rms_norm<true>);
  define(module, "unweighted_rms_norm(Tensor x, " + norm, rms_norm<false>);
  define(module, "unweighted_add_rms_norm(Tensor x, Tensor update, Tensor!? sum, " + norm,
         add_rms_norm<false>);
  define(module, "unweighted_gated_rms_norm(Tensor x, Tensor gate, " + norm, gated_rms_norm<false>);
  const std::string centered = "Tensor! out, float eps=1e-5, float weight_offset=0.0)";
  define(module, "layer_norm(Tensor x, Tensor? weight, Tensor? bias, " + centered, layer_norm);
  define(module,
         "add_layer_norm(Tensor x, Tensor update, Tensor? weight, Tensor? bias, Tensor!? sum, " + centered,
         add_layer_norm);
  define(module, "activate(Tensor x, Tensor! out, str activation)", activate);
  define(module,
         "gated_activation(Tensor gate, Tensor? up, Tensor! out, str activation='silu', float alpha=1.702, "
         "float limit=7.0, bool interleaved=False)",
         gated_activation);
  define(module, "softmax(Tensor scores, Tensor? mask, Tensor! out, float scale=1.0, bool causal=False)",
         softmax);
  define(module, "hadamard(Tensor x, Tensor! out)", hadamard);
  define(module, "linear(Tensor x, Tensor weight, Tensor? bias, Tensor! out)", linear);
  define(module, "convert(Stored x, Stored! out)", convert);
}

}  // namespace tkern::python
