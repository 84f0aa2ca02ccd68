"""Checks the layout: includes and imports run one way, and no folder is crowded.

Usage, from the root of the repository: python tests/lint/includes.py FILE...
The files are C, CUDA, or the modules of a Python package.
"""

import ast
import re
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

# What each folder may include besides proto/core. The first prefix that matches a file applies.
MAY_INCLUDE = {
    "proto/core/": (),
    "proto/wire/": ("proto/wire/",),
    "kernels/": ("kernels/",),
    "engine/": ("engine/", "kernels/"),
    "server/": ("server/", "proto/wire/", "engine/engine.h"),
    "clients/c/": ("clients/c/", "proto/wire/"),
    "clients/cli/": (
        "clients/cli/",
        "clients/c/tensord.h",
        "proto/wire/",
        "engine/model/arch/support.h",
    ),
    "examples/": (),
}
# Each of these modules drives the rest of its folder, where only a main.c may include it.
DRIVERS = ("engine/engine", "engine/pool/pool", "server/server", "server/http/http")
MOST_FILES = 32  # of C and CUDA in one folder, headers included
CUDA_FOLDERS = ("kernels/cuda/", "engine/backend/cuda/")
CUDA_HEADER = re.compile(
    r"(cuda|cublas|cudnn|cusolver|cusparse|curand|cufft|nvml|nvrtc|nvtx|nccl|cub/|thrust/"
    r"|cooperative_groups|mma\.h|(driver|vector|library)_types\.h)|.*\.cuh$"
)
SOCKET_LIBRARY = re.compile(r"uv\.h|uv/|msgpack")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')

# For each module, the modules that it uses, and one place where it does.
Uses = dict[str, dict[str, str]]


def module_of(path: str) -> str:
    """A source file and its header are one module."""
    return str(PurePosixPath(path).with_suffix(""))


def fault(path: str, header: str, is_quoted: bool) -> str | None:
    """Why the file at `path` may not include `header`, or None if it may."""
    if path.startswith("tests/"):
        return None
    folder = next((folder for folder in MAY_INCLUDE if path.startswith(folder)), None)
    if folder is None:
        return "its folder has no rule in tests/lint/includes.py"
    if not path.startswith(CUDA_FOLDERS) and (
        CUDA_HEADER.match(header) or header.startswith("kernels/cuda/")
    ):
        return f"only {' and '.join(CUDA_FOLDERS)} see CUDA headers"
    if folder in ("engine/", "kernels/", "proto/core/") and SOCKET_LIBRARY.match(header):
        return f"{folder} knows nothing of sockets or MessagePack"
    if ".." in header.split("/"):
        return "name a header by its path from the root"
    allowed = ("proto/core/", *MAY_INCLUDE[folder])
    if (is_quoted or header.startswith(tuple(MAY_INCLUDE))) and not header.startswith(allowed):
        return f"{folder} may include only {', '.join(allowed)}"
    if (driver := module_of(header)) in DRIVERS:
        driven = PurePosixPath(driver).parent
        if path.startswith(f"{driven}/") and module_of(path) not in (driver, f"{driven}/main"):
            return f"it points up, to the module that drives {driven}/"
    return None


def includes_in(source: str) -> Iterator[tuple[int, str, bool]]:
    """The line, the header, and whether it is quoted."""
    for number, line in enumerate(source.splitlines(), 1):
        if match := INCLUDE.match(line):
            yield number, match[2], match[1] == '"'


def imports_in(path: str, source: str) -> Iterator[tuple[int, str]]:
    """The line, and the file of the same package. Imports that are only for types count too."""
    package = PurePosixPath(path).parent
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = package if node.level == 1 else package.parents[node.level - 2]
            folder = base.joinpath(*(node.module or "").split("."))
            yield node.lineno, f"{folder}.py" if node.module else f"{folder}/__init__.py"
            for name in node.names:  # which may be modules themselves
                yield node.lineno, f"{folder}/{name.name}.py"


def check(path: str, source: str) -> Iterator[str]:
    for number, header, is_quoted in includes_in(source):
        if why := fault(path, header, is_quoted):
            yield f"{path}:{number}: includes {header}: {why}"


def uses_in(sources: Mapping[str, str]) -> Uses:
    uses: Uses = {module_of(path): {} for path in sources}
    for path, source in sources.items():
        if path.endswith(".py"):
            verb, targets = "imports", list(imports_in(path, source))
        else:
            verb, targets = "includes", [each[:2] for each in includes_in(source)]
        for number, target in targets:
            if (used := module_of(target)) in uses and used != module_of(path):
                uses[module_of(path)].setdefault(used, f"{path}:{number}: {verb} {target}")
    return uses


def routes_from(start: str, uses: Uses) -> dict[str, list[str]]:
    """The shortest chain of uses to each module that `start` reaches, which may be itself."""
    routes: dict[str, list[str]] = {}
    queue: deque[tuple[str, list[str]]] = deque([(start, [])])
    while queue:
        module, route = queue.popleft()
        for used, place in uses[module].items():
            if used not in routes:
                routes[used] = [*route, place]
                queue.append((used, routes[used]))
    return routes


def cycles(sources: Mapping[str, str]) -> Iterator[str]:
    """Names each group of modules that all reach each other, with its shortest cycle."""
    uses = uses_in(sources)
    routes = {module: routes_from(module, uses) for module in uses}
    groups = {
        tuple(sorted(other for other in reached if module in routes[other]))
        for module, reached in routes.items()
        if module in reached
    }
    for group in sorted(groups):
        shortest = min((routes[module][module] for module in group), key=len)
        heading = f"a cycle of {len(group)} modules: {', '.join(group)}. Its shortest loop:"
        yield "\n    ".join([heading, *shortest])


def crowded_folders(paths: list[str]) -> Iterator[str]:
    for folder, count in Counter(PurePosixPath(path).parent for path in paths).items():
        if count > MOST_FILES:
            yield f"{folder}/: has {count} source files; the most is {MOST_FILES}. Split it by job"


def main(paths: list[str]) -> int:
    sources = {path: Path(path).read_text("utf-8") for path in paths}
    c_paths = [path for path in sources if not path.endswith(".py")]
    faults = [line for path in c_paths for line in check(path, sources[path])]
    faults += [*cycles(sources), *crowded_folders(c_paths)]
    for line in faults:
        print(line, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
