#include "api/shared_transmit_context.hpp"

#include "api/info/hints.hpp"
#include "api/refusing_tables.hpp"

namespace lazyverbs {

SharedTransmitContext::SharedTransmitContext(Domain& domain, uint64_t op_flags, void* context)
    : ObjectWith(FI_CLASS_STX_CTX, context),
      domain_(domain),
      completion_levels_(op_flags &
                         (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) {
  static constinit auto operations = make_table<fi_ops_ep>([](fi_ops_ep& t) {
    fill_with_refusals<Refusing::Unsupported>(t.cancel, t.getopt, t.setopt, t.tx_ctx, t.rx_ctx,
                                              t.rx_size_left, t.tx_size_left);
  });
  ops = &operations;
}

int SharedTransmitContext::open(Domain& domain, const fi_tx_attr* attributes, fid_stx** result,
                                void* context) {
  if (const int error = check_context(domain.endpoint_type(), attributes, nullptr)) return error;
  *result =
      new SharedTransmitContext(domain, attributes != nullptr ? attributes->op_flags : 0, context);
  return 0;
}

}  // namespace lazyverbs
