#include "cpu/host.h"
#include "support/backend_arguments.h"
#include "tkern/tkern.h"

namespace tkern::test::backend {
namespace {

detail::seam::Cpu tested_backend() { return {executor()}; }

template <class Argument>
Argument provide(const Argument& argument) {
  return argument;
}

HostScratch provide(const ScratchFor& scratch) {
  return HostScratch(attention_scratch(tested_backend(), scratch.limits));
}

HostScratch provide(const ScratchOf& scratch) { return HostScratch(scratch.bytes); }

template <class Operation, class... Arguments>
Status run(const Operation& operation, const Arguments&... arguments) {
  return operation(tested_backend(), provide(arguments)...);
}

}  // namespace
}  // namespace tkern::test::backend

#include "support/backend-inl.h"

namespace tkern::test::backend {

Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
              const LinearOptions& options) {
  return TKERN_RUN(linear, x, weight, y, options);
}

}  // namespace tkern::test::backend
