"""Build step: write the C source of the cffi binding. Usage: HEADER... OUTPUT."""

import re
import sys
from pathlib import Path

from cffi import FFI


def declarations(header: Path) -> str:
    """The header as cffi reads it: no directives, and constants left to the compiler."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    constants = re.findall(r"^#define (\w+) \S", text, flags=re.MULTILINE)
    body = re.sub(r"^#.*$", "", text, flags=re.MULTILINE)
    return body + "".join(f"#define {name} ...\n" for name in constants)


def main() -> None:
    *headers, output = map(Path, sys.argv[1:])
    builder = FFI()
    for header in headers:
        builder.cdef(declarations(header))
    builder.set_source("inferpool._ffi", "".join(f'#include "{h.name}"\n' for h in headers))
    builder.emit_c_code(str(output))


if __name__ == "__main__":
    main()
