"""A tensor-parallel decoder of Llama's kind, whose all-reduces are fused with the norms that follow them.

    weft run -n 3 -- python decoder.py [FOLDER]

FOLDER has config.json, model.safetensors and tokenizer.json, and by default those of SmolLM2-135M-Instruct are
downloaded. Rank 0 checks the greedy tokens against those of one process.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

import weft

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A library that moves data between processors has to"
NEW_TOKENS = 32
BATCH = 64

# It gets a rank's part of the sum, the residual and the weight, and leaves its results in the first two.
AddAndNorm = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]


class Decoder:
    """One rank's share of the heads, and of the columns of the feed-forward layers."""

    def __init__(self, folder: Path, rank: int, ranks: int, add_and_norm: AddAndNorm) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        if self.config["num_key_value_heads"] % ranks != 0:
            sys.exit(f"{self.config['num_key_value_heads']} heads of keys do not divide among {ranks} ranks")
        self.add_and_norm = add_and_norm
        self.head = self.config["hidden_size"] // self.config["num_attention_heads"]
        self.weights = {}
        for name, weight in load_file(folder / "model.safetensors").items():
            if "_proj" in name:
                weight = weight.chunk(ranks, dim=int("o_proj" in name or "down_proj" in name))[rank]
            self.weights[name.removeprefix("model.").removesuffix(".weight")] = weight.float()
        self.cache: dict[int, torch.Tensor] = {}

    def attend(self, layer: int, x: torch.Tensor, first: int) -> torch.Tensor:
        query, key, value = (
            functional.linear(x, self.weights[f"layers.{layer}.self_attn.{name}_proj"])
            .unflatten(1, (-1, self.head))
            .transpose(0, 1)
            for name in "qkv"
        )
        rates = self.config["rope_theta"] ** (-torch.arange(0, self.head, 2) / self.head)
        angles = torch.outer(torch.arange(first, first + len(x)), rates).repeat(1, 2)

        def rotate(heads: torch.Tensor) -> torch.Tensor:
            low, high = heads.chunk(2, -1)
            return heads * angles.cos() + torch.cat((-high, low), -1) * angles.sin()

        new = torch.stack((rotate(key), value))
        self.cache[layer] = torch.cat((self.cache[layer], new), 2) if first > 0 else new
        keys, values = self.cache[layer]
        mixed = functional.scaled_dot_product_attention(
            rotate(query), keys, values, is_causal=first == 0, enable_gqa=True
        )
        return functional.linear(mixed.transpose(0, 1).flatten(1), self.weights[f"layers.{layer}.self_attn.o_proj"])

    def feed_forward(self, layer: int, x: torch.Tensor) -> torch.Tensor:
        gate, up, down = (self.weights[f"layers.{layer}.mlp.{name}_proj"] for name in ("gate", "up", "down"))
        return functional.linear(functional.silu(functional.linear(x, gate)) * functional.linear(x, up), down)

    def next_token(self, tokens: list[int], first: int) -> int:
        residual = self.weights["embed_tokens"][tokens[first:]]
        x = torch.zeros_like(residual)
        for layer in range(self.config["num_hidden_layers"]):
            self.add_and_norm(x, residual, self.weights[f"layers.{layer}.input_layernorm"])
            x = self.attend(layer, x, first)
            self.add_and_norm(x, residual, self.weights[f"layers.{layer}.post_attention_layernorm"])
            x = self.feed_forward(layer, x)
        self.add_and_norm(x, residual, self.weights["norm"])
        return int(functional.linear(x[-1], self.weights.get("lm_head", self.weights["embed_tokens"])).argmax())

    def generate(self, prompt: list[int]) -> list[int]:
        tokens = [*prompt, self.next_token(prompt, 0)]
        while len(tokens) < len(prompt) + NEW_TOKENS:
            tokens.append(self.next_token(tokens, len(tokens) - 1))
        return tokens[len(prompt) :]


def main() -> None:
    team = weft.Team.from_environment("cpu")
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else snapshot_download(MODEL, allow_patterns=files))
    eps = json.loads((folder / "config.json").read_text())["rms_norm_eps"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(PROMPT).ids
    recorded: list[tuple[torch.Tensor, torch.Tensor]] = []

    def fused(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> None:
        if len(x) == 1 and len(recorded) < BATCH:
            recorded.append((x.clone(), residual.clone()))
        team.all_reduce_rms_norm(x, residual, weight, eps)

    def plain(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> None:
        x.copy_(functional.rms_norm(residual.add_(x), weight.shape, weight, eps))

    decoder = Decoder(folder, team.rank, team.size, fused)
    tokens = decoder.generate(prompt)

    together = [torch.cat(rows) for rows in zip(*recorded, strict=True)]
    team.all_reduce_rms_norm(together[0], together[1], decoder.weights["norm"], eps)
    for x, residual in recorded:
        team.all_reduce_rms_norm(x, residual, decoder.weights["norm"], eps)
    for batch, rows in zip(together, zip(*recorded, strict=True), strict=True):
        if not torch.equal(batch.view(torch.int32), torch.cat(rows).view(torch.int32)):
            sys.exit(f"rank {team.rank}: a row has other bits alone than among {BATCH}")
    if team.rank > 0:
        return
    if tokens != (alone := Decoder(folder, 0, 1, plain).generate(prompt)):
        sys.exit(f"{team.size} ranks made {tokens}, and one process {alone}")
    print(PROMPT + tokenizer.decode(tokens))
    print(
        f"{len(tokens)} tokens are those of one process, and {len(recorded)} rows have the same bits alone as together"
    )


if __name__ == "__main__":
    main()
