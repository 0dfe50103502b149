// The verbs for domains that a context hands out as function pointers.
#pragma once

#include <infiniband/verbs.h>

namespace nic_model {

ibv_td* allocateThreadDomain(ibv_context* context, ibv_td_init_attr* attributes);
int freeThreadDomain(ibv_td* handle);
ibv_pd* allocateParentDomain(ibv_context* context, ibv_parent_domain_init_attr* attributes);

}  // namespace nic_model
