// The slots of new tokens: too little work for vectors or threads.

template <class AnyFormats>
void run_kernel(Target, AnyFormats, const AppendCall& call, const Executor& /*executor*/) {
  for (int64_t s = 0; s < call.kv_lens.width(); ++s) {
    const int64_t length = index_at(call.kv_lens, s);
    for (int64_t token = 0; token < call.slots.width(); ++token) place_token(call, s, length, token);
    set_new_length(call, s, length);
  }
}
