// Lets tests and benchmarks run the portable prefill kernel on a GPU that has a faster one. Plain C++.
#pragma once

namespace tkern::detail::gpu {

enum class PrefillKernel { fastest, portable };

}  // namespace tkern::detail::gpu
