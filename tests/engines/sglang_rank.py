"""One rank of SGLang: its plug-in loader, groups, norms and Llama model, on CPU tensors."""

import os
from unittest import mock

import torch
from common import FOLDER, HIDDEN, IS_ACTIVE, RANK, STORE, check_all_reduce, expect_calls, rows, teams
from sglang.srt import distributed
from sglang.srt.layers.layernorm import GemmaRMSNorm, RMSNorm
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.models.llama import LlamaModel
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import SpawnRanks, get_exec, get_parallel, process_model_config, publish
from sglang.srt.server_args import ServerArgs
from transformers import LlamaConfig

MODEL = f"{FOLDER}/model{RANK}"


def check_norm(norm, call, compiled=False):
    norm.weight.data.copy_(rows(3, HIDDEN))
    residual, addition = rows(2, 64, HIDDEN), rows(4, 64, HIDDEN)
    expected = norm.forward_native(rows(0, 64, HIDDEN) + rows(1, 64, HIDDEN), residual + addition)
    fused = norm.forward_with_allreduce_fusion
    if compiled:
        fused = torch.compile(fused, backend="aot_eager", fullgraph=True)
    with expect_calls(call):
        result = fused(rows(RANK, 64, HIDDEN), residual, addition)
    torch.testing.assert_close(result, expected)
    if call == "all_reduce_rms_norm":
        alone = fused(rows(RANK, 64, HIDDEN)[7:8], residual[7:8], addition[7:8])
        assert torch.equal(alone[0], result[0][7:8])
    fused(rows(RANK, 64, HIDDEN), residual)
    assert torch.equal(residual, rows(2, 64, HIDDEN))


class OwnValue(torch.nn.Module):
    """Stands for the attention kernel, which needs a cache of keys. Each token attends to itself."""

    def forward(self, query, key, value, batch):
        return value


def check_model(config):
    # The rotary embedding needs a compiled kernel, and `OwnValue` reads neither of its results.
    with mock.patch("sglang.srt.models.llama.get_rope", return_value=lambda positions, query, key: (query, key)):
        model = LlamaModel(config)
    for seed, (name, parameter) in enumerate(model.named_parameters()):
        is_shared = "norm" in name
        parameter.copy_(rows(seed, HIDDEN) if is_shared else rows(2 * seed + RANK, *parameter.shape) / 8)
    for layer in model.layers:
        layer.self_attn.attn = OwnValue()

    def run():
        tokens = torch.arange(0, 128, 16)
        ones = torch.ones_like(tokens)
        batch = ForwardBatch(
            forward_mode=ForwardMode.DECODE,
            batch_size=len(tokens),
            input_ids=tokens,
            req_pool_indices=ones,
            seq_lens=ones,
            out_cache_loc=ones,
            seq_lens_sum=len(tokens),
        )
        return model(tokens, ones, batch)

    # The embedding's sum and the last layer's are not fused.
    with expect_calls("all_reduce", *["all_reduce_rms_norm"] * 3, "all_reduce"):
        fused = run()
    if get_exec().deterministic.enable_deterministic_inference:
        for by_batch in (
            mock.patch.object(process_model_config(), "is_multimodal", True),
            get_parallel().override(enable_attn_tp_input_scattered=True),
        ):
            with by_batch, expect_calls(*["all_reduce"] * 5):
                run()
    configure(enforce_disable_flashinfer_allreduce_fusion=True)
    with expect_calls(*["all_reduce"] * 5):
        unfused = run()
    torch.testing.assert_close(fused, unfused)


def configure(**options):
    """It names a real model, because for a dummy one SGLang leaves out most of what the deterministic mode sets."""
    if os.environ.get("SGLANG_ENABLE_DETERMINISTIC_INFERENCE") == "1":
        options.update(enable_deterministic_inference=True, attention_backend="triton")
    arguments = ServerArgs(model_path=MODEL, device="cpu", tp_size=2, **options)
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=RANK))


def main():
    load_plugins()
    sizes = {"hidden_size": HIDDEN, "intermediate_size": 128, "num_attention_heads": 2, "vocab_size": 128}
    config = LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=2, **sizes)
    config.save_pretrained(MODEL)
    configure()
    distributed.init_distributed_environment(2, RANK, STORE, RANK, "gloo")
    # SGLang makes no communicator of its own if it finds no NCCL. Under preload it finds one, and would need a GPU.
    os.environ["SGLANG_NCCL_SO_PATH"] = os.devnull
    distributed.initialize_model_parallel()
    assert list(teams()) == (["tp:0"] if IS_ACTIVE else [])
    check_all_reduce(distributed.tensor_model_parallel_all_reduce)
    if IS_ACTIVE:
        compiled = torch.compile(distributed.tensor_model_parallel_all_reduce, backend="aot_eager", fullgraph=True)
        with expect_calls("all_reduce"):
            assert torch.equal(compiled(rows(RANK, 5)), rows(0, 5) + rows(1, 5))
        check_norm(RMSNorm(HIDDEN, 1e-3), "all_reduce_rms_norm")
        check_norm(RMSNorm(HIDDEN), "all_reduce_rms_norm", compiled=True)
        check_norm(GemmaRMSNorm(HIDDEN), "all_reduce_rms_norm")
        check_norm(RMSNorm(HIDDEN, var_hidden_size=32), "all_reduce")
        check_model(config)
    distributed.destroy_model_parallel()
    assert not teams()
    distributed.destroy_distributed_environment()


if __name__ == "__main__":
    with torch.no_grad():
        main()
