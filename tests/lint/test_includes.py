"""The include rule accepts the intended directions, and names each other one."""

import pytest

from tests.lint import includes


@pytest.mark.parametrize(
    "path, header",
    [
        ("server/call.c", '"engine/engine.h"'),
        ("server/call.c", '"proto/wire/pack.h"'),
        ("server/call.c", "<uv.h>"),
        ("engine/model/arch/gpt2.c", '"kernels/ops.h"'),
        ("engine/backend/cuda/graph.c", "<cuda_runtime.h>"),
        ("engine/backend/cuda/graph.c", '"kernels/cuda/launch.h"'),
        ("kernels/cuda/sample.cu", "<cub/cub.cuh>"),
        ("kernels/cpu/gemm.c", '"proto/core/dtype.h"'),
        ("clients/cli/hub.c", "<curl/curl.h>"),
        ("clients/cli/info.c", '"clients/c/tensord.h"'),
        ("tests/unit/test_pages.c", '"engine/decode/pages.h"'),
    ],
)
def test_allowed(path, header):
    assert list(includes.check(path, f"#include {header}\n")) == []


@pytest.mark.parametrize(
    "path, header, reason",
    [
        ("server/call.c", '"engine/decode/scheduler.h"', "may include only"),
        ("server/call.c", "<engine/decode/scheduler.h>", "may include only"),
        ("server/call.c", '"kernels/ops.h"', "may include only"),
        ("server/call.c", '"server/../kernels/ops.h"', "from the root"),
        ("server/call.c", "<cuda_runtime.h>", "CUDA headers"),
        ("engine/engine.c", '"server/log.h"', "may include only"),
        ("engine/engine.c", '"proto/wire/pack.h"', "may include only"),
        ("engine/engine.c", "<msgpack.h>", "knows nothing"),
        ("engine/pool/pool.c", '"kernels/cuda/launch.h"', "CUDA headers"),
        ("kernels/cpu/gemm.c", '"engine/engine.h"', "may include only"),
        ("kernels/cpu/gemm.c", "<cublasLt.h>", "CUDA headers"),
        ("proto/core/status.c", '"proto/wire/pack.h"', "may include only"),
        ("clients/c/client.c", '"engine/engine.h"', "may include only"),
        ("clients/cli/info.c", '"clients/c/channel.h"', "may include only"),
        ("clients/rust/shim.c", "<stdio.h>", "no rule"),
    ],
)
def test_refused(path, header, reason):
    (fault,) = includes.check(path, f"// A file.\n#  include {header}\n")
    assert fault.startswith(f"{path}:2: includes {header[1:-1]}: ")
    assert reason in fault


def test_a_fault_fails_the_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/good.c").write_text('#include "kernels/ops.h"\n')
    (tmp_path / "kernels/bad.c").write_text('#include "server/log.h"\n')

    assert includes.main(["kernels/good.c"]) == 0
    assert includes.main(["kernels/good.c", "kernels/bad.c"]) == 1
    assert capsys.readouterr().err.startswith("kernels/bad.c:1: ")
