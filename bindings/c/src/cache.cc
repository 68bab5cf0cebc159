#include "call.h"

namespace tkern::c {

static PageViews from(const tkern_page_views& pages) {
  return {reinterpret_cast<const ConstAnyView*>(pages.views), pages.count};
}

Status translate(const tkern_kv_write_options& given, KvWriteOptions& options) {
  options.fp8_scales = from(given.fp8_scales);
  return {};
}

Status translate(const tkern_prepare_options& given, PrepareOptions& options) {
  options.q_norm_weight = from(given.q_norm_weight);
  options.k_norm_weight = from(given.k_norm_weight);
  options.hadamard = given.hadamard != 0;
  options.fp8_scales = from(given.fp8_scales);
  TKERN_TRY(read("norm", given.norm, options.norm));
  return read("rope", given.rope, options.rope);
}

Status translate(const tkern_convert_options& given, ConvertOptions& options) {
  options = {from(given.source_scales), from(given.target_scales)};
  return {};
}

Status translate(const tkern_page_step_options& given, PageStepOptions& options) {
  if (given.has_scale != 0) options.scale = given.scale;
  options.fp8_scales = from(given.fp8_scales);
  options.known_logits = from(given.known_logits);
  options.trace = from(given.trace);
  return {};
}

static tkern_status copy_units(detail::CopyUnit unit, const tkern_pages* k_pages, const tkern_pages* v_pages,
                               const tkern_view& sources, const tkern_view& targets,
                               const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) {
    return with_pages(k_pages, v_pages, [&](const auto& keys, const auto& values) {
      return seam::copy_within_cache(backend, unit, keys, values, from(sources), from(targets));
    });
  });
}

}  // namespace tkern::c

using namespace tkern;
using namespace tkern::c;

void tkern_kv_write_options_init(tkern_kv_write_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_write_kv(tkern_view k, tkern_view v, const tkern_pages* k_pages,
                            const tkern_pages* v_pages, tkern_view slots,
                            const tkern_kv_write_options* options, const tkern_executor* executor) {
  return call<KvWriteOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return with_pages(k_pages, v_pages, [&](const auto& keys, const auto& values) {
      return seam::write_kv(backend, from(k), from(v), keys, values, from(slots), settings);
    });
  });
}

tkern_status tkern_append_slots(int64_t pages, int64_t page_size, tkern_view block_table, tkern_view kv_lens,
                                tkern_view slots, tkern_view positions, tkern_view new_lens,
                                const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) {
    return seam::append_slots(backend, pages, page_size, from(block_table), from(kv_lens), from(slots),
                              from(positions), from(new_lens));
  });
}

tkern_status tkern_copy_pages(const tkern_pages* k_pages, const tkern_pages* v_pages, tkern_view sources,
                              tkern_view targets, const tkern_executor* executor) {
  return copy_units(detail::CopyUnit::page, k_pages, v_pages, sources, targets, executor);
}

tkern_status tkern_copy_slots(const tkern_pages* k_pages, const tkern_pages* v_pages, tkern_view sources,
                              tkern_view targets, const tkern_executor* executor) {
  return copy_units(detail::CopyUnit::slot, k_pages, v_pages, sources, targets, executor);
}

void tkern_prepare_options_init(tkern_prepare_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_prepare_attention(tkern_view q, tkern_view k, tkern_view v, tkern_view cos, tkern_view sin,
                                     tkern_view positions, tkern_view q_out, const tkern_pages* k_pages,
                                     const tkern_pages* v_pages, tkern_view slots,
                                     const tkern_prepare_options* options, const tkern_executor* executor) {
  return call<PrepareOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return with_pages(k_pages, v_pages, [&](const auto& keys, const auto& values) {
      return seam::prepare_attention(backend, from(q), from(k), from(v), from(cos), from(sin),
                                     from(positions), from(q_out), keys, values, from(slots), settings);
    });
  });
}

void tkern_convert_options_init(tkern_convert_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_convert(tkern_view source, tkern_view target, const tkern_convert_options* options,
                           const tkern_executor* executor) {
  return call<ConvertOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::convert(backend, from(source), from(target), settings);
  });
}

void tkern_page_step_options_init(tkern_page_step_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_score_pages(tkern_view q, tkern_page_views key_pages, tkern_view logits,
                               const tkern_page_step_options* options, const tkern_executor* executor) {
  return call<PageStepOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::score_pages(backend, from(q), from(key_pages), from(logits), settings);
  });
}

tkern_status tkern_mix_pages(tkern_view weights, tkern_page_views value_pages, tkern_view out,
                             const tkern_page_step_options* options, const tkern_executor* executor) {
  return call<PageStepOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::mix_pages(backend, from(weights), from(value_pages), from(out), settings);
  });
}

tkern_status tkern_decode_step(tkern_view q, tkern_page_views key_pages, tkern_page_views value_pages,
                               tkern_view logits, tkern_view weights, tkern_view out,
                               const tkern_page_step_options* options, const tkern_executor* executor) {
  return call<PageStepOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::decode_step(backend, from(q), from(key_pages), from(value_pages), from(logits),
                             from(weights), from(out), settings);
  });
}
