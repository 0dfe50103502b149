"""A small mixture-of-experts transformer, with its experts spread over the ranks.

Start with `weft run -n 2 -- python moe.py`. Each rank also runs the whole model alone, on the batches of all, and
compares the outputs and the gradients.
"""

import torch
from torch import nn

import weft
from weft.experts import ExpertBuffer

VOCABULARY, HIDDEN, LENGTH, EXPERTS, CHOICES = 50, 32, 24, 8, 2


class Dispatch(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weights, indices, buffer):
        got = buffer.dispatch(x, indices, weights, layout="by_expert", capacity="exact")
        context.buffer, context.handle = buffer, got.handle
        return got.rows, got.weights, got.per_expert_list, got.handle

    @staticmethod
    def backward(context, rows, weights, *_):
        back = context.buffer.combine(rows, context.handle, weights)
        return back.rows, back.weights, None, None


class Combine(torch.autograd.Function):
    @staticmethod
    def forward(context, rows, handle, buffer):
        context.buffer, context.handle = buffer, handle
        return buffer.combine(rows, handle).rows

    @staticmethod
    def backward(context, gradient):
        return context.buffer.dispatch(gradient, context.handle).rows, None, None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(HIDDEN, 4, batch_first=True)
        self.norms = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(2))
        self.router = nn.Linear(HIDDEN, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(HIDDEN, 64), nn.GELU(), nn.Linear(64, HIDDEN)) for _ in range(EXPERTS)
        )
        self.buffer = None

    def forward(self, x):
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, normed)[0]
        tokens = self.norms[1](x).flatten(0, 1)
        weights, indices = self.router(tokens).softmax(1).topk(CHOICES)
        mix = self.mix_alone if self.buffer is None else self.mix_across_ranks
        return x + mix(tokens, weights, indices).view_as(x)

    def mix_alone(self, tokens, weights, indices):
        answers = torch.stack([expert(tokens) for expert in self.experts], 1)
        return (answers.take_along_dim(indices.unsqueeze(2), 1) * weights.unsqueeze(2)).sum(1)

    def mix_across_ranks(self, tokens, weights, indices):
        rows, weights, counts, handle = Dispatch.apply(tokens, weights, indices, self.buffer)
        # A rank without experts must still take part in the backward pass, so it passes its empty rows on.
        answers = [expert(part) for expert, part in zip(self.experts, rows.split(counts), strict=False)] or [rows]
        return Combine.apply(torch.cat(answers) * weights.unsqueeze(1), handle, self.buffer)


def make_model(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(VOCABULARY, HIDDEN), Block(), Block(), nn.Linear(HIDDEN, VOCABULARY)).to(device)


def run(model, batch):
    logits = model(batch)
    nn.functional.cross_entropy(logits.transpose(1, 2), batch, reduction="sum").backward()
    return logits


team = weft.Team.from_environment()
buffer = ExpertBuffer(team, tokens=LENGTH, row_bytes=4 * HIDDEN, choices=CHOICES, experts=EXPERTS)
whole, spread = make_model(buffer.device), make_model(buffer.device)
batches = torch.randint(VOCABULARY, (team.size, LENGTH)).to(buffer.device)
expected = run(whole, batches)[team.rank]

per_rank = -(-EXPERTS // team.size)
for model in (whole, spread):
    for block in model[1:3]:
        block.experts, block.buffer = block.experts[team.rank * per_rank :][:per_rank], buffer
torch.testing.assert_close(run(spread, batches[team.rank].unsqueeze(0))[0], expected, atol=1e-4, rtol=1e-4)
for (name, parameter), reference in zip(spread.named_parameters(), whole.parameters(), strict=True):
    if "experts" not in name:
        team.all_reduce(parameter.grad)
    torch.testing.assert_close(parameter.grad, reference.grad, atol=1e-3, rtol=1e-4)
print(f"rank {team.rank} on {team.device}: the outputs and the gradients match those of one process")
