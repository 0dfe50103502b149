"""An all-reduce with a residual and an RMSNorm, which also gives FP8. Start it with `weft run -n 2 -- python FILE`."""

import torch

import weft

team = weft.Team.from_environment("cpu")
x, residual, weight = torch.ones(4, 576), torch.ones(4, 576), torch.ones(576)
quantized, scales = torch.empty(4, 576, dtype=torch.float8_e4m3fn), torch.empty(4)
team.all_reduce_rms_norm(x, residual, weight, 1e-5, quantize="per_token", quantized=quantized, scales=scales)
print(f"the residual is {residual[0, 0]:g}, and the norm {quantized[0, 0].float() * scales[0]:.3f}\n", end="")
