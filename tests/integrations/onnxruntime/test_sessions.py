"""Every session gets the pool, however it is made, and for as long as the hook is installed."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession

import inferpool
from support import MIB, run_python
from support.onnx_models import one_operator, rows, two_branches
from support.onnx_sessions import (
    VERSION,
    assert_same,
    hook_after_a_reference_run,
    in_fresh_process,
    live_bytes,
    new_session,
    options_with,
    pooled_bytes_of,
    run_plainly,
    since,
    uses_pool,
)

USE_SHARED = "session.use_env_allocators"


def register_arena():
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    sizes = onnxruntime.OrtArenaCfg(0, -1, -1, -1)
    onnxruntime.create_and_register_allocator(memory, sizes)


@in_fresh_process
def test_every_way_to_make_a_session():
    class Subclass(InferenceSession):
        def __init__(self):
            super().__init__(two_branches(), providers=["CPUExecutionProvider"])

    import onnxruntime.backend as library

    early_options = options_with()
    early_session = new_session()
    expected = hook_after_a_reference_run()
    model = two_branches()
    sessions = {
        "no options": InferenceSession(model),
        "by keyword": onnxruntime.InferenceSession(path_or_bytes=model, sess_options=early_options),
        "options again": InferenceSession(model, early_options),
        "no arena": new_session(options_with(enable_cpu_mem_arena=False)),
        "already sharing": new_session(options_with({USE_SHARED: "1"})),
        "another's options": new_session(early_session.get_session_options()),
        "subclass": Subclass(),
        "in a library": library.prepare(model)._session,
    }
    for name, session in sessions.items():
        assert uses_pool(session, expected), name
        session.set_providers(["CPUExecutionProvider"])
        assert uses_pool(session, expected), name
    assert not uses_pool(early_session, expected)
    early_session.set_providers(["CPUExecutionProvider"])
    assert uses_pool(early_session, expected)


@in_fresh_process
def test_a_session_that_declines_shared_allocators_is_left_alone():
    expected = hook_after_a_reference_run()
    declining, reused = options_with({USE_SHARED: "0"}), options_with()
    new_session(reused)
    onnxruntime.set_default_logger_severity(3)  # it warns when an entry is overwritten
    reused.add_session_config_entry(USE_SHARED, "0")
    for options in (declining, reused):
        session = new_session(options)
        assert not uses_pool(session, expected)
        for kept in (options, session.get_session_options()):
            assert (kept.get_session_config_entry(USE_SHARED), kept.enable_mem_pattern) == ("0", 1)


def test_verbose_says_why_a_session_is_left_alone():
    source = """
        import pytest
        from support.onnx_models import serialize
        from support.onnx_sessions import *
        new_session()
        new_session(options_with({"session.use_env_allocators": "0"}))
        options = options_with({"session.disable_cpu_ep_fallback": "1"})
        no_nodes = serialize([], ["x"], ["x"], {})
        session = onnxruntime.InferenceSession(no_nodes, options, ["AzureExecutionProvider"])
        assert session.get_session_options().enable_mem_pattern
        with pytest.raises(RuntimeError, match="does not have"):
            session.get_session_options().get_session_config_entry("session.use_env_allocators")
    """
    lines = run_python(source, env={"INFERPOOL_ENABLE": "1", "INFERPOOL_VERBOSE": "1"}).stderr
    declined, idle = (line for line in lines.splitlines() if "left alone" in line)
    assert "session.use_env_allocators off (pid " in declined
    assert "no CPU work (pid " in idle
    assert run_python(source, env={"INFERPOOL_ENABLE": "1"}).stderr == ""


@in_fresh_process
def test_nodes_that_another_provider_leaves_to_the_cpu_use_the_pool():
    expected = hook_after_a_reference_run()
    warnings.simplefilter("ignore", UserWarning)  # this build has no CUDA
    for provider in ("AzureExecutionProvider", "CUDAExecutionProvider"):
        assert uses_pool(InferenceSession(two_branches(), options_with(), [provider]), expected)


@in_fresh_process
def test_options_keep_no_trace_that_changes_a_later_session():
    inferpool.install("onnxruntime")
    options = options_with()
    new_session(options)
    with pytest.raises(RuntimeError, match=f"does not have configuration with key: {USE_SHARED}"):
        options.get_session_config_entry(USE_SHARED)
    inferpool.uninstall()
    onnxruntime.set_default_logger_severity(3)
    register_arena()
    later = new_session(options).get_session_options()
    assert (later.get_session_config_entry(USE_SHARED), later.enable_mem_pattern) == ("0", True)


@in_fresh_process
def test_a_session_that_falls_back_to_the_cpu():
    import contextlib
    import io

    expected = hook_after_a_reference_run()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        session = InferenceSession(two_branches(), providers=[42])
    assert "Falling back" in printed.getvalue()
    assert uses_pool(session, expected)


@in_fresh_process
def test_threads_share_options_and_sessions():
    expected = hook_after_a_reference_run()
    options = options_with()
    shared = new_session(options)

    def work(_):
        session = new_session(options)
        assert_same(run_plainly(shared, rows()), expected)
        return session

    with ThreadPoolExecutor(4) as threads:
        sessions = list(threads.map(work, range(16)))
    assert all(uses_pool(session, expected) for session in sessions)
    assert options.enable_mem_pattern
    del sessions
    shared = None
    assert live_bytes() == 0
    inferpool.default_pool().check()


@in_fresh_process
def test_uninstall_and_install_again():
    expected = hook_after_a_reference_run()
    options = options_with()
    session = new_session(options)
    output = run_plainly(session, rows())
    inferpool.uninstall()
    inferpool.configure(limit=1)
    assert not uses_pool(session, expected)
    assert not uses_pool(new_session(options), expected)
    assert new_session(options).get_session_options().enable_mem_pattern
    from_system = run_plainly(session, rows())

    inferpool.configure(limit="1GiB")
    inferpool.install("onnxruntime")
    assert uses_pool(session, expected)
    assert uses_pool(new_session(options), expected)
    inferpool.uninstall()
    del session
    assert live_bytes() == pooled_bytes_of(output)
    inferpool.trim()
    assert_same(output, expected)
    assert_same(from_system, expected)
    del output, from_system
    assert live_bytes() == 0


def test_hook_on_import_and_outputs_at_interpreter_exit():
    done = run_python("""
        import atexit, inferpool
        atexit.register(lambda: print((session.run(None, inputs)[0] == holder.output).all()))
        inferpool.install("onnxruntime")
        from support.onnx_sessions import live_bytes, new_session, pooled_bytes_of, rows

        class Holder:
            def __del__(self, print=print):
                print(self.output.tobytes() == self.content)

        inputs, holder = rows(), Holder()
        holder.output = new_session().run(None, inputs)[0]
        holder.content = holder.output.tobytes()
        print(live_bytes() == pooled_bytes_of(holder.output))
        session = new_session()
    """)
    assert (done.stdout.split(), done.stderr) == (["True"] * 3, "")


@in_fresh_process
def test_a_program_that_registers_its_own_allocator():
    register_arena()
    on_its_arena = new_session(options_with({USE_SHARED: "1"}))
    expected = hook_after_a_reference_run()
    first = new_session()
    register_arena()
    assert uses_pool(new_session(options_with({USE_SHARED: "1"})), expected)
    assert uses_pool(first, expected)
    assert not uses_pool(on_its_arena, expected)


@in_fresh_process
def test_a_forked_child_keeps_the_pool():
    expected = hook_after_a_reference_run()
    session = new_session(options_with(intra_op_num_threads=1))  # threads do not survive a fork
    output = run_plainly(session, rows())
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    if (child := os.fork()) == 0:
        status = 1
        try:
            assert_same(output, expected)
            output[...] = 0
            status = int(not (uses_pool(session, expected) and uses_pool(new_session(), expected)))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(output, expected)
    assert uses_pool(session, expected)


@pytest.mark.parametrize("flush", ["0", "1"])
@in_fresh_process
def test_the_first_session_still_decides_about_denormals(flush):
    def flushes():
        return bool(tiny * np.float32(1) == 0)

    tiny = np.float32(1e-40)
    inferpool.install("onnxruntime")
    assert not flushes()
    for asked in (flush, "1", "0"):
        new_session(options_with({"session.set_denormal_as_zero": asked}))
        assert flushes() == (flush == "1")


@in_fresh_process
def test_sessions_that_ignore_their_options_are_reported():
    inferpool.install("onnxruntime")
    os.environ["ORT_LOAD_CONFIG_FROM_MODEL"] = "1"
    with pytest.warns(RuntimeWarning, match=r"ORT_LOAD_CONFIG_FROM_MODEL.*its own allocator"):
        InferenceSession(two_branches())
    inferpool.uninstall()
    with pytest.raises(inferpool.HookError, match="ORT_LOAD_CONFIG_FROM_MODEL=1"):
        inferpool.install("onnxruntime")


@in_fresh_process
def test_telemetry_is_off_in_each_session_that_the_program_did_not_ask_for(tmp_path):
    from onnxruntime.capi import _pybind_state as extension

    from support.shared_weights import dense, saved

    events, construct = [], extension.InferenceSession.__init__
    extension.disable_telemetry_events = lambda: events.append("off")
    extension.InferenceSession.__init__ = lambda *given: events.append("made") or construct(*given)
    inferpool.install("onnxruntime")
    assert events == ["off", "made"] * 2
    if VERSION >= (1, 22):
        events.clear()  # the program may turn it on again before the store builds an entry
        inferpool.configure(share_weights=tmp_path / "store")
        InferenceSession(saved(tmp_path, dense()))
        assert events[:2] == ["off", "made"]


@in_fresh_process
def test_a_record_tells_where_the_model_came_from_and_keeps_no_bytes(tmp_path):
    from inferpool.integrations.onnxruntime._records import sessions

    early = options_with()
    inferpool.install("onnxruntime")
    model = two_branches()
    os.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model)
    from_file, from_bytes = InferenceSession("model.onnx"), InferenceSession(model, early)
    of_file, of_bytes = sessions[from_file._sess], sessions[from_bytes._sess]
    assert (of_file.model, of_file.model_status.st_size) == (f"{tmp_path}/model.onnx", len(model))
    assert of_bytes.model is model
    assert (of_file.may_have_custom_operators, of_bytes.may_have_custom_operators) == (False, True)
    from_bytes._model_bytes = None
    assert of_bytes.model is None


@in_fresh_process
def test_the_proof_holds_at_any_limit_and_leaves_nothing():
    from inferpool.integrations._runtimes import hook_of

    inferpool.configure(limit=1)
    inferpool.install("onnxruntime")
    inferpool.configure(limit="1GiB")
    assert live_bytes() == 0
    result = hook_of("onnxruntime").exercise()
    assert live_bytes() >= MIB
    assert (result[0].numpy() == -1).all()
    empty = run_plainly(new_session(model=one_operator("Neg")), {"x": np.ones((0, 3), "f")})
    assert empty.shape == (0, 3)


@in_fresh_process
def test_the_proof_fails_when_sessions_do_not_get_the_allocator():
    from inferpool.integrations.onnxruntime import _native

    _native.share = lambda session, with_pool: None
    with pytest.raises(inferpool.HookError, match="test allocation did not reach the pool"):
        inferpool.install("onnxruntime")
    assert new_session().get_session_options().enable_mem_pattern


@since(1, 23)
@pytest.mark.parametrize(("threads", "hook_first"), [(1, False), (2, False), (2, True)])
@in_fresh_process
def test_global_thread_pools(threads, hook_first):
    if hook_first:
        inferpool.install("onnxruntime")
    onnxruntime.set_global_thread_pool_sizes(threads, 1)
    options = options_with(use_per_session_threads=False, intra_op_num_threads=0)
    expected = run_plainly(new_session(options), rows())
    inferpool.install("onnxruntime")
    assert uses_pool(new_session(options), expected)
