"""Every kernel compiles for the A100 and the H100, with no GPU at hand."""

import json
import os
import subprocess
import sys

import pytest

from tests.kernels.cases import ROOT

KERNELS = {
    *("locate_edges", "sum_chunks", "merge_pieces", "weight_gradients", "score_gradients"),
    *("normalise_rows", "norm_gradients", "activate", "activation_gradients"),
    *("sum_query_and_value", "row_losses", "logit_gradients", "add_partials"),
}


@pytest.mark.parametrize("capability", ["80", "90"])
def test_kernels_compile_once_and_do_not_spill(capability, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_ahead", capability],
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)
    assert {row["variant"] for row in rows} >= {"fp32", "bf16", "fp16"}
    assert {row["kernel"] for row in rows} == KERNELS | ({"cast_to_fp8"} if capability == "90" else set())
    # A row whose width divides by 8 must be read several columns at a time.
    assert all(row["vector_loads"] for row in rows if row["variant"][-4:] in ("1024", "4096", "0265"))
    for row in rows:
        assert row["target"] == capability, row
        assert row["builds"] == 1 and row["fp_fusion"], row
        assert row["reg"] > 0 and row["stack"] == row["local"] == 0, row
        # Tensor cores would round fp32 to TF32.
        assert not row["tensor_cores"], row
