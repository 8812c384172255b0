"""What is declared here against oneDNN's real headers, and the public C header."""

import shutil
from pathlib import Path

import pytest

from inferpool.integrations.onednn import _api
from support.dnnl_kit import build, output_of

HERE = Path(__file__).parent
SHIM_SOURCES = HERE.parents[2] / "integrations/onednn/native"

PRELUDE = """
#include <cstddef>
#include <cstdio>
#include <string>
#include <type_traits>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_graph.h>
#include "calls.h"

template <class T> char letter() {
    if (std::is_same_v<T, const char *>) return 's';
    if (std::is_pointer_v<T>) return 'p';
    if (std::is_same_v<T, float>) return 'f';
    if (std::is_same_v<T, size_t>) return 'z';
    return sizeof(T) == sizeof(int) && (std::is_integral_v<T> || std::is_enum_v<T>) ? 'i' : '?';
}
template <class R, class... A> std::string text(R (*)(A...)) {
    return {letter<R>(), ':', letter<A>()...};
}
template <class T> std::string text(T value) { return std::to_string((unsigned long long)value); }

static_assert(sizeof(bound_argument) == sizeof(dnnl_exec_arg_t));
static_assert(offsetof(bound_argument, role) == offsetof(dnnl_exec_arg_t, arg));
static_assert(offsetof(bound_argument, memory) == offsetof(dnnl_exec_arg_t, memory));
static_assert(int(STREAM_IN_ORDER) == int(dnnl_stream_in_order));
static_assert(std::is_same_v<dnnl_dims_t, int64_t[DNNL_MAX_NDIMS]>);
static_assert(std::is_same_v<dnnl_graph_host_allocate_f, void *(*)(size_t, size_t)>);
static_assert(std::is_same_v<dnnl_graph_host_deallocate_f, void (*)(void *)>);
"""


def test_declarations_match_the_real_headers(tmp_path):
    signatures = _api.SIGNATURES | _api.GRAPH_SIGNATURES
    ours = {f"dnnl_{name}": signature for name, signature in signatures.items()}
    for name, value in _api.Dnnl.__members__.items():
        ours[f"DNNL_{name}" if name.isupper() else f"dnnl_{name}"] = int(value)
    for name, _ in _api.Version._fields_:
        ours[f"offsetof(dnnl_version_t, {name})"] = getattr(_api.Version, name).offset
    for index, name in enumerate(_api.SHIM_CALLS):
        ours[f"onednn_calls().{name}"] = signatures[name]
        ours[f"offsetof(onednn_calls, {name}) / sizeof(void *)"] = index

    source = tmp_path / "declarations.cpp"
    prints = "".join(f"puts(text({expression}).c_str());\n" for expression in ours)
    source.write_text(f"{PRELUDE}int main() {{\n{prints}}}\n")
    real = output_of(build(source, tmp_path / "declarations", f"-I{SHIM_SOURCES}")).split()
    assert dict(zip(ours, real, strict=True)) == {key: str(value) for key, value in ours.items()}


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
def test_the_public_header(tmp_path, suffix):
    source = shutil.copy(HERE / "header.c", tmp_path / f"header{suffix}")
    assert output_of(build(source, tmp_path / "header")) == "passed\n"
