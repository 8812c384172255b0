import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inferpool
from inferpool._settings import parse_size, validate
from support import GIB, MIB, run_python


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("1073741824", GIB),
        ("512Mi", 512 * MIB),
        ("2GiB", 2 * GIB),
        ("2 gb", 2 * 10**9),
        ("1.5G", 15 * 10**8),
        ("512m", 512 * 10**6),
        ("0.1GB", 10**8),
        (".5gib", 512 * MIB),
        ("64 KIB", 65536),
        ("100 bytes", 100),
        ("1_000_000", 10**6),
        ("1.073741824e+09", GIB),
        (' "2GiB" ', 2 * GIB),
        ("'2 Gi'\r\n", 2 * GIB),
        ("\ufeff\u201c2\u00a0GiB\u201d", 2 * GIB),
    ],
)
def test_sizes_are_read_as_people_type_them(monkeypatch, typed, expected):
    assert inferpool.Pool(limit=typed).stats().limit_bytes == expected
    monkeypatch.setenv("INFERPOOL_LIMIT", typed)
    assert inferpool.Pool().stats().limit_bytes == expected


@pytest.mark.parametrize(
    ("name", "typed", "right_form"),
    [
        *(
            ("limit", typed, "512MiB")
            for typed in ["lots", "-1", "0", "1,5G", "2 GiB RAM", "0.8", "150%", "1e30", "G", "1e"]
        ),
        *(("split", typed, "auto or off") for typed in ["on", "1", "0MiB", "4 rows"]),
        ("prealloc", "auto", "512MiB"),
        ("max_cached", "off", "0 or none"),
        ("release_after", "soon", "500ms"),
        ("release_after", "-1", "never"),
        ("oversize", "0.5", "1.5"),
        ("huge_pages", "always", "auto"),
        ("move_pages", "2", "auto"),
        ("trace", "1", "run.ipool"),
        ("debug", "loud", "on or off"),
    ],
)
def test_a_bad_value_names_the_variable_the_value_and_a_right_form(
    monkeypatch, name, typed, right_form
):
    variable = f"INFERPOOL_{name.upper()}"
    monkeypatch.setenv(variable, typed)
    with pytest.raises(inferpool.ConfigError) as raised:
        inferpool.Pool()
    assert f"{variable}='{typed}'" in str(raised.value)
    assert right_form in str(raised.value)


def test_arguments_override_variables_even_bad_ones(monkeypatch):
    monkeypatch.setenv("INFERPOOL_LIMIT", "lots")
    assert inferpool.Pool(limit=4096).stats().limit_bytes == 4096
    assert inferpool.Pool(limit=None).stats().limit_bytes is None


@pytest.mark.parametrize("empty", ["", "  ", '""'])
def test_an_empty_value_is_unset(monkeypatch, empty):
    monkeypatch.setenv("INFERPOOL_LIMIT", empty)
    assert inferpool.Pool().stats().limit_bytes is None
    monkeypatch.setenv("INFERPOOL_LIMIT", "1MiB")
    assert inferpool.Pool(limit=empty).stats().limit_bytes == MIB


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"limt": "1GiB"}, "'limt' is no setting; these are: memory limit"),
        ({"limit": "1MiB", "prealloc": "2MiB"}, r"PREALLOC \(2.0 MiB\) is above INFERPOOL_LIMIT"),
        ({"prealloc": "900TiB"}, "above the memory that this process has"),
        ({"limit": "1\0GiB"}, "NUL"),
        ({"limit": True}, "limit='True'"),
        ({"limit": "1" * 600}, "under 512 bytes"),
        ({"trace": "run.ipool"}, "only the default pool"),
    ],
)
def test_bad_arguments(settings, words):
    with pytest.raises(inferpool.ConfigError, match=words):
        inferpool.Pool(**settings)


def test_configure_changes_only_what_is_given_and_all_or_nothing():
    run_python(
        """
        import inferpool, pytest
        inferpool.configure(prealloc="4MiB")
        assert (inferpool.stats().limit_bytes, inferpool.stats().resident_bytes) == (2**26, 2**22)
        with pytest.raises(inferpool.ConfigError):
            inferpool.configure(limit="8MiB", release_after="soon")
        assert inferpool.stats().limit_bytes == 2**26
        inferpool.configure(limit=None, prealloc=0)
        assert inferpool.stats().limit_bytes is None and inferpool.trim() == 2**22
        """,
        env={"INFERPOOL_LIMIT": "64MiB", "INFERPOOL_PREALLOC": "32MiB"},
    )


def test_only_names_near_a_known_one_warn():
    names = ["INFERPOOL_LIMT", "inferpool_prealloc", "INFERPOOL_ENABLED", "INFERPOOL_PORT"]
    injected = ["INFERPOOL_SERVICE_HOST", "INFERPOOL_PORT_80_TCP"]
    done = run_python(
        "import inferpool; inferpool.stats(); inferpool.Pool()",
        env=dict.fromkeys(names + injected, "1"),
    )
    assert done.stderr.splitlines() == [
        "inferpool: INFERPOOL_LIMT is ignored; did you mean INFERPOOL_LIMIT?",
        "inferpool: inferpool_prealloc is ignored; did you mean INFERPOOL_PREALLOC?",
        "inferpool: INFERPOOL_ENABLED is ignored; did you mean INFERPOOL_ENABLE?",
    ]


@given(st.integers(0, 2**61))
def test_whole_numbers_are_exact(number):
    assert parse_size("size", number) == number


@given(
    st.sampled_from(["limit", "prealloc", "max_cached", "release_after", "oversize", "debug"]),
    st.text("0123456789.eE+-_% 'kmgibs\n") | st.binary().map(os.fsdecode),
)
def test_any_text_is_taken_or_refused_in_one_line(name, text):
    try:
        validate({name: text})
    except inferpool.ConfigError as error:
        message = str(error)
    else:
        return
    assert message.startswith("inferpool: ")
    assert "\n" not in message
