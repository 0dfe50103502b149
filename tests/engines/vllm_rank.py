"""One rank of vLLM: its plug-in loader, groups, layers and compiler, on CPU tensors."""

import threading
from unittest import mock

import torch
from common import FOLDER, HIDDEN, IS_ACTIVE, RANK, STORE, check_all_reduce, check_time_limit, expect_calls, rows, teams
from transformers import LlamaConfig
from vllm import distributed, envs
from vllm.compilation.decorators import support_torch_compile
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.config import CompilationConfig, ModelConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import RowParallelLinear
from vllm.plugins import load_general_plugins
from vllm.v1.worker import ubatching


@support_torch_compile
class Layers(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        super().__init__()
        # Weft can take the first three, but not one whose variance is that of a part of the row.
        norms = [RMSNorm(HIDDEN), RMSNorm(HIDDEN, 1e-3), GemmaRMSNorm(HIDDEN), RMSNorm(HIDDEN, var_hidden_size=32)]
        self.norms = torch.nn.ModuleList(norms)
        self.linear = RowParallelLinear(HIDDEN, HIDDEN, bias=False, input_is_parallel=False, return_bias=False)
        self.linear.weight.data.copy_(rows(RANK, HIDDEN, HIDDEN // 2) / 8)
        self.linear.cpu_linear = torch.nn.functional.linear
        for seed, norm in enumerate(norms):
            norm.weight.data.copy_(rows(seed, HIDDEN))

    def forward(self, x: torch.Tensor):
        residual = distributed.tensor_model_parallel_all_reduce(x * (RANK + 1))
        first = x = self.norms[0](residual)
        for norm in self.norms[1:]:
            x, residual = norm(self.linear(x), residual)
        return first, x, residual


def check_compiled_layers(config):
    layers = Layers(vllm_config=config).to(config.model_config.dtype)
    x = rows(5, 64, HIDDEN, dtype=config.model_config.dtype)
    # That pass only removes copies around vLLM's CUDA kernels, and fails where those cannot be loaded.
    with set_forward_context(None, config), mock.patch.object(FixFunctionalizationPass, "__call__"):
        with expect_calls(*["all_reduce"] * 4):
            unfused = layers.forward(x.clone())
        layers(x.clone())
        with expect_calls(*["all_reduce_rms_norm"] * 3, "all_reduce"):
            fused = layers(x.clone())
        torch.testing.assert_close(fused, unfused, atol=0.03, rtol=0.01)
        assert torch.equal(layers(x[:2].clone())[0], fused[0][:2])
        check_overlap(lambda: layers(x.clone()))


def check_overlap(run):
    """In a microbatch, each of the four calls goes to the stream for communication, and lets the other one compute."""
    microbatch = mock.Mock(schedule="all-reduce-overlap")
    microbatch.current_stream = microbatch.comm_stream
    with (
        mock.patch.dict(ubatching._THREAD_ID_TO_CONTEXT, {threading.get_ident(): 0}),
        mock.patch.object(ubatching, "_CURRENT_CONTEXTS", [microbatch]),
        mock.patch.object(ubatching, "current_stream", return_value=microbatch.comm_stream),
    ):
        run()
    assert microbatch._wait_compute_done.call_count == microbatch._cpu_yield.call_count == 4, microbatch.method_calls


def main():
    load_general_plugins()
    assert ("WEFT_PLUGIN_VERSION" in envs.compile_factors()) == IS_ACTIVE
    sizes = {"hidden_size": HIDDEN, "num_attention_heads": 2, "num_hidden_layers": 1}
    LlamaConfig(architectures=["LlamaForCausalLM"], **sizes).save_pretrained(f"{FOLDER}/model{RANK}")
    config = VllmConfig(
        model_config=ModelConfig(f"{FOLDER}/model{RANK}", skip_tokenizer_init=True, dtype="float16"),
        parallel_config=ParallelConfig(tensor_parallel_size=2),
        compilation_config=CompilationConfig(custom_ops=["none"]),
    )
    # As on a GPU. For CPUs, vLLM would compile without its own passes.
    config.compilation_config.mode = 3
    config.compilation_config.backend = "inductor"
    config.compilation_config.ir_enable_torch_wrap = True
    config.compilation_config.compile_sizes = []
    with set_current_vllm_config(config), torch.inference_mode():
        distributed.init_distributed_environment(2, RANK, STORE, RANK, "gloo")
        distributed.initialize_model_parallel(2)
        assert list(teams()) == (["tp:0"] if IS_ACTIVE else [])
        check_all_reduce(distributed.tensor_model_parallel_all_reduce)
        if IS_ACTIVE:
            check_compiled_layers(config)
            check_time_limit(distributed.get_tp_group())
        distributed.destroy_model_parallel()
        assert not teams()
        distributed.destroy_distributed_environment()


if __name__ == "__main__":
    main()
