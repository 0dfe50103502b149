"""The fused all-reduce and norm, and the all-reduce beside NCCL as the engines' deterministic modes set it up."""

import json
import statistics

from .programs import MEAN_SWEEP, Programs, output_of, size_text
from .scorecard import Scorecard

# By ranks: the mean ratios to NCCL's all-reduce and a norm, and to Weft's and the same norm.
NORM_MEANS = {2: (2.5, 1.25), 4: (2.7, 1.15), 8: (2.7, 1.05)}
# Those of vLLM 0.36.0 and SGLang 1.0.1.
DETERMINISTIC = {
    "vLLM": {
        "ALGO": "ring,tree;allreduce:tree",
        "PROTO": "Simple",
        "MIN_NCHANNELS": 1,
        "MAX_NCHANNELS": 1,
        "NTHREADS": 1,
        "NVLS_ENABLE": 0,
        "COLLNET_ENABLE": 0,
        "LAUNCH_MODE": "GROUP",
    },
    "SGLang": {"ALGO": "allreduce:tree", "MIN_NCHANNELS": 8, "MAX_NCHANNELS": 8},
}


def gpu_rms_norm(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        result = run.results_of("rms-norm", "-n", str(ranks), *run.against_nccl)[0]
        print("\nAll-reduce, residual and RMSNorm, {ranks} ranks, {hardware}, against {peer}".format(**result))
        print("Tokens, and the µs fused, with Weft's all-reduce and a norm, and with the peer's and that norm.")
        rows = result["rows"]
        for row in rows:
            print("{tokens:8} {fused_us:10.2f} {separate_us:10.2f} {peer_us:10.2f}  {algorithm}".format(**row))
        what = f"GPU, {ranks} ranks, the fused norm"
        for field, name, mean in zip(("peer_us", "separate_us"), ("NCCL's", "Weft's"), NORM_MEANS[ranks], strict=True):
            ratio = statistics.geometric_mean(row[field] / row["fused_us"] for row in rows)
            card.judge(f"{what}: mean ratio to {name} all-reduce and a norm", ratio, low=mean)
        ratio, tokens = min((row["separate_us"] / row["fused_us"], row["tokens"]) for row in rows)
        card.judge(f"{what}: lowest ratio to Weft's (at {tokens} tokens)", ratio, low=1)


def gpu_deterministic(run: Programs, card: Scorecard) -> None:
    for engine, settings in DETERMINISTIC.items():
        for ranks in run.gpu_ranks:
            command = ["env", *(f"NCCL_{name}={value}" for name, value in settings.items()), str(run.bin / "weft")]
            command += ["bench", "all-reduce", "--json", "-n", str(ranks), "--types", "BFloat16"]
            result = json.loads(output_of([*command, *run.against_default_nccl, *MEAN_SWEEP]))
            print(f"\nall-reduce, {ranks} ranks, against {result['peer']} with {engine}'s deterministic settings")
            for row in result["rows"]:
                print(f"{size_text(row['bytes']):>8}", "{us:10.2f} {peer_us:10.2f} {ratio:10.2f}".format(**row))
            card.judge_ratios(f"GPU, {ranks} ranks, over NCCL as {engine}'s deterministic mode has it", result, 1)
