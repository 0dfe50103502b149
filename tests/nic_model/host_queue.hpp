// The verbs of the data path, which a context hands out as function pointers. None of them allocates.
#pragma once

#include <infiniband/verbs.h>

namespace nic_model {

int postSend(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** refused);
int postReceive(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused);
int pollCq(ibv_cq* handle, int count, ibv_wc* completions);
int armCq(ibv_cq* handle, int solicitedOnly);

}  // namespace nic_model
