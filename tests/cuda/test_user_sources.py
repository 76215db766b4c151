"""What is kept of a source, what both compilers refuse, and the bounds on a compile."""

import os
import signal
import subprocess
import sys
import time

import pytest

from opwire_kernels.backends.cuda.source import device_code, gpu_target, tokens
from opwire_kernels.errors import CompileError, InvalidArgument, Timeout
from opwire_kernels.jobs.launches import check_kernel_source
from tests.cuda.devices import launch, through_nvrtc
from tests.support import FULL

KERNEL = "\n__global__ void k() { wanted(); }"
WANTED = "__device__ void wanted() { KEPT; }"


def kept(source, name="k", **headers):
    program = check_kernel_source(source, name, (), {f"{k}.h": v for k, v in headers.items()})
    return device_code(program, gpu_target("90", 12, 9, 200800)).text


@pytest.mark.parametrize(
    "host",
    [
        "void f() { g<<<1, 1>>>(GONE); }",
        "int wanted_too = GONE, other[] = {1, 2};",
        "void wanted(at::Tensor GONE);",
        "void wanted(int) { GONE; } int main() {}",
        "struct S { S() : a{GONE}, b(2) {} } s;",
        "template <int N, bool B = N < 4> auto f() -> std::array<int, N> { GONE; }",
        "auto lambda = [](int a) { return GONE; };",
        'const char* text = R"x(} " GONE)x"; char c = \'}\';',
        "UNKNOWN_MACRO(GONE)",
        "TEST(Suite, Name) { GONE; }",
        'extern "C" { void f(void (*GONE)(int)); }',
        "namespace a::b { inline namespace c { using GONE = std::vector<int>; } }",
        "__global__ void other() { GONE; }",
        "void f() {\n#ifdef __CUDA_ARCH__\nif (1) {\n#else\nif (GONE) {\n#endif\n} }",
        "using namespace GONE;",
        "static_assert(GONE > 1);",
    ],
)
def test_the_hosts_side_goes_and_every_line_stays(host):
    text = kept(f"{host}\n{WANTED}{KERNEL}").partition('#line 1 "kernel.cu"\n')[2]
    assert "GONE" not in text
    assert text.splitlines()[host.count("\n") + 1].strip() == WANTED


@pytest.mark.parametrize(
    ("kernel", "hidden"),
    [
        ("k(int n) { use(n); }", True),
        ("k() { for (int n = 0; n < 4; ++n) { use(n); } }", True),
        ("k() { float a = f(1, 2), n = 0; if (a) { use(n); } }", True),
        ("k() { { int n; } use(n); }", False),
        ("k() { for (int n : all) {} use(n); }", False),
        ("k() { int a = n; int n = a; }", False),
        ("k(int n) { use(::n); }", False),
        ("k() { int a = f<1, n, 2>(); }", False),
        ("k() { use(2 * n); return n; }", False),
        ("k() { struct S : public n {}; }", False),
    ],
)
def test_a_local_hides_its_namesake_only_in_its_scope(kernel, hidden):
    text = kept(f"const int n = OUTER(); __global__ void {kernel}")
    assert ("OUTER" not in text) == hidden


@pytest.mark.parametrize(
    "device",
    [
        "void wanted() { KEPT; }",
        "constexpr int wanted() { return KEPT; } int main() {}",
        "typedef struct { int KEPT; } wanted;",
        "typedef void (*wanted)(int KEPT);",
        "enum { other, wanted = KEPT };",
        "__device__ int other, wanted __attribute__((aligned(8))) = KEPT;",
        "template <class T> struct __align__(8) wanted : Base<T> { T KEPT; };",
        "struct wanted { __device__ wanted(); }; __device__ wanted::wanted() { KEPT; }",
        "struct wanted {}; __device__ int operator+(wanted, wanted) { KEPT; }",
        "[[nodiscard]] static __device__ const float& wanted() noexcept { KEPT; }",
        "__device__ void f() { KEPT; }\n#define wanted(...) f(__VA_OPT__(1,) __VA_ARGS__)",
        "__device__ void f1() { KEPT; }\n#define A(x, n) x##n\n#define wanted A(f, 1)",
        "#if 1 + 2 * 3 == 7 && !defined X && (010 >> 1 ? -1 < 0u + 1 || 1 : 0)\n"
        + WANTED
        + "\n#endif",
        "#if __has_include(<absent>)\n#elif __CUDA_ARCH__ >= 900\n" + WANTED + "\n#else\n{\n#endif",
    ],
)
def test_what_the_kernel_names_is_kept(device):
    assert "KEPT" in kept(device + KERNEL)
    assert "KEPT" not in kept(device + "\n__global__ void k() {}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#define A(x) x x x x x x x x\nA(A(A(A(A(A(A(A(A(1)))))))))", "too large"),
        ("#define A(x) x\n" + "A(" * 600 + ")" * 600, "nested too deeply|too large"),
        ('#include "loop.h"', "loop.h:1: error: includes are nested too deeply"),
        ("void f() {\n  g(1;\n}", "kernel.cu:2: error: this parenthesis is never closed"),
        ("void f() {}\n}", "kernel.cu:2: error: this brace closes nothing"),
        ("struct S {}\n__global__ void k() {}", "kernel.cu:2: error: expected a ';' before"),
        ("#define A(x) x\n" + "A(" * 5000, "kernel.cu:2: error: this parenthesis is never"),
    ],
    ids=range(7),
)
def test_a_source_that_cannot_be_read_is_refused(source, message, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 20_000)
    with pytest.raises(CompileError, match=message):
        kept(source, loop='#include "loop.h"\n')


REFUSED = [
    "__shared__ float s[warpSize]; *y = s[0];",
    "__shared__ float s = 0; *y = s;",
    "*y = __reduce_add_sync(~0u, *y);",
    "__shared__ float s[2]{}; *y = s[0];",
    "__shared__ float s(1); *y = s;",
    "*y = ({ float v = 1; v; });",
    "__constant__ float c; *y = c;",
    "*y = __builtin_popcount(threadIdx.x);",
    "float a[warpSize]; a[threadIdx.x] = 1; *y = a[0];",
    "*y = __reduce_max_sync(~0u, 1LL);",
    "*y = __ldg((float3*)y).x;",
    "*y = __match_any_sync(~0u, *(float2*)y);",
    "*y = *(float*)((void*)y + 4);",
    "*y = computed;",
    "other(y);",
]
CONTEXT = """__device__ float lane() { return threadIdx.x; } __device__ float computed = lane();
__global__ void other(float*) {}
__global__ void k(float* y) {{ {} }}"""


@pytest.mark.sim
@pytest.mark.nvrtc
@pytest.mark.parametrize("body", REFUSED if FULL else REFUSED[:9])
def test_the_simulator_refuses_what_nvrtc_refuses(body):
    source = CONTEXT.replace("{{ {} }}", f"{{ {body} }}")
    with pytest.raises(CompileError, match=r"kernel\.cu\([13]\)"):
        through_nvrtc(source, "k")
    with pytest.raises(CompileError, match=r"kernel\.cu:[13]"):
        launch("cuda-sim", source, "k", 1, 1, [None])


TABLE = "__device__ char big[1 << 30] = {1}; __global__ void k(char* y) { *y = big[*y]; }"
# The host's compiler takes minutes and gigabytes over this.
ENDLESS = """template <int N, class T> struct Tree {
  static constexpr int size = Tree<N - 1, T*>::size + Tree<N - 1, T (*)()>::size;
};
template <class T> struct Tree<0, T> { static constexpr int size = 1; };
__global__ void k(int* y) { *y = Tree<30, int>::size; }"""


@pytest.mark.sim
@pytest.mark.parametrize(
    ("source", "variables", "error", "message"),
    [
        (TABLE, {}, CompileError, "wrote more than 64 MiB"),
        (ENDLESS, {"OPWIRE_COMPILE_MEBIBYTES": "60"}, CompileError, "more than 60 MiB of memory"),
        (ENDLESS, {"OPWIRE_COMPILE_TIMEOUT": "0.2"}, Timeout, r"still running after 0\.2 s"),
        (ENDLESS, {"OPWIRE_COMPILE_TIMEOUT": "soon"}, InvalidArgument, "TIMEOUT in seconds"),
    ],
    ids=["disk", "memory", "time", "setting"],
)
def test_a_compile_is_bounded(source, variables, error, message, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(error, match=message):
        launch("cuda-sim", source, "k", 1, 1, [None])
    assert not list(tmp_path.iterdir())


def wait_until(condition):
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never happened")


@pytest.mark.sim
def test_a_killed_process_leaves_no_compiler_and_no_folder(tmp_path):
    script = (
        "from opwire_kernels.backends.cuda.simulator.workspace import CompilerWorkspace\n"
        "with CompilerWorkspace() as workspace:\n"
        "    compiler = 'sleep 0.2; echo > started; exec sleep 600 > ../pipe'\n"
        "    workspace.run(['sh', '-c', compiler], '', None)"
    )
    os.mkfifo(tmp_path / "pipe")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, process_group=0
    ) as owner:
        wait_until(lambda: list(tmp_path.glob("*/started")))
        with open(tmp_path / "pipe") as held_by_the_compiler:
            os.killpg(owner.pid, signal.SIGKILL)
            assert held_by_the_compiler.read() == ""
    wait_until(lambda: not list(tmp_path.glob("opwire-*")))
