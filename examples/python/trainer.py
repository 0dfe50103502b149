"""Hugging Face's Trainer over Weft. Start with `torchrun --nproc-per-node 2 trainer.py`."""

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import weft.torch  # noqa: F401

# Trainer keeps a group that exists already. Leave `ddp_backend` out: on the CPU it refuses "weft".
dist.init_process_group("weft")
arguments = TrainingArguments(
    use_cpu=not torch.cuda.is_available(),
    max_steps=30,
    learning_rate=0.01,
    logging_steps=10,
    save_strategy="no",
    ddp_find_unused_parameters=False,
)

sizes = LlamaConfig(vocab_size=32, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
counting = [(start + torch.arange(8)) % 32 for start in range(256)]
model = LlamaForCausalLM(sizes)
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in counting])
trainer.train()

first, *_, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
weights = torch.nn.utils.parameters_to_vector(model.parameters())
outcome = f"the loss went from {first:.3f} to {last:.3f}, and the weights have the norm {weights.norm():.6f}"
print(f"rank {dist.get_rank()} over {dist.get_backend()}: {outcome}\n", end="")
dist.destroy_process_group()
