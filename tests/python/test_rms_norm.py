"""The all-reduce with a residual and an RMSNorm from Python, as an operator of PyTorch, and in a model."""

import json
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from built import ROOT, WEFT, output
from huggingface_hub import snapshot_download
from python.package import launcher, weft, with_teams
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers


def rows(seed, dtype=torch.float32, shape=(2, 3, 200)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def expected(ranks, dtype, bias=0):
    residual = sum(rows(rank, dtype).float() for rank in range(ranks)).to(dtype) + rows(8, dtype)
    weight = rows(9, dtype, (200,)).float() + bias
    return torch.nn.functional.rms_norm(residual.float(), (200,), weight, 1e-5).to(dtype), residual


class Calls(unittest.TestCase):
    def test_it_works_in_place_in_each_type(self):
        def work(team):
            for dtype in (torch.float16, torch.bfloat16, torch.float32):
                x, residual = rows(team.rank, dtype), rows(8, dtype)
                team.all_reduce_rms_norm(x, residual, rows(9, dtype, (200,)), 1e-5)
                torch.testing.assert_close(x, expected(3, dtype)[0])
                self.assertTrue(torch.equal(residual, expected(3, dtype)[1]))

        with_teams(3, work)

    def test_keywords_give_other_outputs_and_fp8(self):
        def work(team):
            x, residual, out = rows(team.rank), rows(8), torch.empty(2, 3, 200)
            fp8 = {"quantized": torch.empty(2, 3, 200, dtype=torch.float8_e4m3fn), "scales": torch.empty(6, 1)}
            with team.batch():
                others = {"out": out, "residual_out": x, "weight_bias": 1, "quantize": "per_token"}
                team.all_reduce_rms_norm(x, residual, rows(9, shape=(200,)), 1e-5, **others, **fp8)
            torch.testing.assert_close((out, x), expected(2, torch.float32, bias=1))
            self.assertTrue(torch.equal(residual, rows(8)))
            scales = fp8["scales"].view(2, 3, 1)
            self.assertTrue(torch.equal(scales, out.abs().amax(2, keepdim=True) / 448))
            self.assertTrue(torch.equal(fp8["quantized"].float(), (out / scales).to(torch.float8_e4m3fn).float()))

        with_teams(2, work)

    def test_the_example(self):
        printed = output(WEFT, "run", "-n", 2, "--", sys.executable, ROOT / "examples/python/rms_norm.py")
        self.assertEqual(printed.splitlines(), ["the residual is 3, and the norm 1.000"] * 2)

    def test_errors_show_the_shapes_and_the_types(self):
        def work(team):
            sound = {"x": rows(0), "residual": rows(8), "weight": torch.ones(200), "eps": 1e-5}
            fp8 = {"quantize": "per_group", "quantized": torch.empty(2, 3, 200, dtype=torch.float8_e4m3fn)}
            for changed, words in [
                ({"weight": torch.ones(100)}, r"weight is float32 \[100\].*\[2, 3, 200\].*\[200\]"),
                ({"residual": rows(8, torch.float16)}, "residual is float16 .* must be float32"),
                ({"residual": rows(8, shape=(3, 2, 200))}, r"\[3, 2, 200\]"),
                ({"residual": None}, "needs a residual_out"),
                ({"x": rows(0, torch.float64)}, "not float64"),
                ({"eps": "small"}, "eps must be a number"),
                ({"eps": float("nan")}, "eps must be finite"),
                ({"quantize": "fp8"}, "not 'fp8'"),
                (fp8, "go together"),
                (fp8 | {"scales": torch.empty(6, dtype=torch.int32)}, r"must be int32 \[1, 8\]"),
            ]:
                with self.assertRaisesRegex(weft.InvalidUsage, words):
                    team.all_reduce_rms_norm(**sound | changed)

        with_teams(1, work)

    def test_torch_compile_traces_the_operator(self):
        from weft.torch import ops

        def work(team):
            key = ops.key_of(team)

            @torch.compile(backend="aot_eager", fullgraph=True)
            def layer(x, residual, weight):
                x = x + 0
                ops.all_reduce_rms_norm(key, x, residual, weight, 1e-5)
                return x * 2

            residual = rows(8)
            with torch.no_grad():
                doubled = layer(rows(0), residual, torch.nn.Parameter(rows(9, shape=(200,))))
            torch.testing.assert_close((doubled / 2, residual), expected(1, torch.float32))

        with_teams(1, work)


def write_seeded_model(folder):
    config = {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 3, "num_hidden_layers": 4}
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 1e4, "rms_norm_eps": 1e-5}))
    shapes = {"embed_tokens": (50, 96), "lm_head": (50, 96), "norm": (96,)}
    of_layer = {"input_layernorm": (96,), "post_attention_layernorm": (96,)}
    of_layer |= {f"self_attn.{name}_proj": (48 if name in "kv" else 96, 96) for name in "qkvo"}
    of_layer |= {f"mlp.{name}_proj": (96, 96) for name in ("gate", "up", "down")}
    shapes |= {f"layers.{layer}.{name}": shape for layer in range(4) for name, shape in of_layer.items()}
    weights = {name: rows(seed, shape=shape) / len(shape) ** 3 for seed, (name, shape) in enumerate(shapes.items())}
    save_file(weights, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(["?", "data", "to"])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


class Model(unittest.TestCase):
    def test_3_ranks_generate_the_tokens_of_one_process(self):
        try:
            files = ["config.json", "model.safetensors", "tokenizer.json"]
            folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
        except OSError as error:
            print(f"The weights are seeded, since the real ones cannot be had: {error}", file=sys.stderr)
            write_seeded_model(folder := Path(self.enterContext(tempfile.TemporaryDirectory())))
        printed = output(*launcher(3, "cpu"), ROOT / "examples/python/decoder.py", folder)
        self.assertIn("32 tokens are those of one process, and 64 rows have the same bits", printed)
