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
        ("engine/engine.c", '"engine/engine.h"'),
        ("server/main.c", '"server/server.h"'),
        ("server/server.c", '"server/http/http.h"'),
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
        ("engine/decode/score.c", '"engine/engine.h"', "points up"),
        ("engine/job.h", '"engine/engine.h"', "points up"),
        ("server/net/listener.c", '"server/server.h"', "points up"),
        ("server/http/routes.c", '"server/http/http.h"', "points up"),
        ("clients/rust/shim.c", "<stdio.h>", "no rule"),
    ],
)
def test_refused(path, header, reason):
    (fault,) = includes.check(path, f"// A file.\n#  include {header}\n")
    assert fault.startswith(f"{path}:2: includes {header[1:-1]}: ")
    assert reason in fault


def test_a_source_and_its_header_are_one_module():
    sources = {
        "kernels/a.h": "",
        "kernels/a.c": '#include "kernels/a.h"\n#include "kernels/b.cuh"\n',
        "kernels/b.cuh": '#include "kernels/c.h"\n',
        "kernels/c.h": "#include <stdio.h>\n",
        "kernels/user.c": '#include "kernels/a.h"\n#include "kernels/c.h"\n',
    }
    assert list(includes.cycles(sources)) == []

    (cycle,) = includes.cycles(sources | {"kernels/c.c": '#include "kernels/a.h"\n'})
    assert cycle.splitlines() == [
        "a cycle of 3 modules: kernels/a, kernels/b, kernels/c. Its shortest loop:",
        "    kernels/a.c:2: includes kernels/b.cuh",
        "    kernels/b.cuh:1: includes kernels/c.h",
        "    kernels/c.c:1: includes kernels/a.h",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "from ._a import A",
        "from . import _a",
        "if TYPE_CHECKING:\n    from ._a import A",
        "def late():\n    from ._a import A",
        "from . import A",
    ],
)
def test_a_cycle_of_python_imports(source):
    sources = {"pkg/__init__.py": "from ._a import A", "pkg/_a.py": "from ._b import B"}
    assert list(includes.cycles(sources | {"pkg/_b.py": "from os import path"})) == []

    (cycle,) = includes.cycles(sources | {"pkg/_b.py": source})
    assert "pkg/_a, pkg/_b." in cycle


def test_a_crowded_folder():
    paths = [f"kernels/{number}.c" for number in range(includes.MOST_FILES)]
    assert list(includes.crowded_folders([*paths, "kernels/cpu/a.h"])) == []

    (fault,) = includes.crowded_folders([*paths, "kernels/a.h"])
    assert fault.startswith(f"kernels/: has {includes.MOST_FILES + 1} source files")


def test_a_cycle_fails_the_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("from .b import B\n")
    (tmp_path / "b.py").write_text("from .a import A\n")

    assert includes.main(["a.py", "b.py"]) == 1
    assert capsys.readouterr().err.startswith("a cycle of 2 modules: a, b.")


def test_a_fault_fails_the_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/good.c").write_text('#include "kernels/ops.h"\n')
    (tmp_path / "kernels/bad.c").write_text('#include "server/log.h"\n')

    assert includes.main(["kernels/good.c"]) == 0
    assert includes.main(["kernels/good.c", "kernels/bad.c"]) == 1
    assert capsys.readouterr().err.startswith("kernels/bad.c:1: ")
