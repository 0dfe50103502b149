"""DeepEP's interface, over `weft.experts`. Under `weft preload` it is the module `deep_ep`. See docs/deep-ep.md."""

import torch

from weft.deep_ep.buffer import Buffer, Config
from weft.deep_ep.elastic import ElasticBuffer, EPHandle
from weft.deep_ep.utils import EventHandle, EventOverlap

EPBuffer = ElasticBuffer
topk_idx_t = torch.int64

__all__ = ["Buffer", "Config", "ElasticBuffer", "EPBuffer", "EPHandle", "EventHandle", "EventOverlap", "topk_idx_t"]
