"""The package's exceptions, and how a refusal is told from other failures."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from inferpool._refusal_text import refusal_in, says_busy, text_of

# True for busy, False for too large. In the exception's dictionary, which pickling keeps.
_VERDICT = "_inferpool_busy"

Recognizer = Callable[[BaseException], str | None]
_recognizers: list[Recognizer] = [refusal_in]


class PoolLimitError(MemoryError):
    """An allocation or a request does not fit under the pool's limit."""

    __module__ = "inferpool"


class CapacityError(ValueError):
    """A buffer is smaller than what must go into it."""

    __module__ = "inferpool"


class ConfigError(ValueError):
    """A setting has a value that cannot be used."""

    __module__ = "inferpool"


class HookError(RuntimeError):
    """A runtime cannot be put on the pool."""

    __module__ = "inferpool"


def is_limit_error(exc: BaseException) -> bool:
    """Whether `exc` is a refusal in any runtime's exception type, or is chained to one."""
    return any(True for _ in _refusals_in_chain(exc))


def is_busy_error(exc: BaseException) -> bool:
    """Whether `exc` is, or is chained to, a refusal of work that may fit once other work has ended.

    A limit error that is not busy is too large.
    """
    return any(map(_verdict_of, _refusals_in_chain(exc)))


def describe_refusal(error: BaseException) -> str:
    """The text and notes of the refusals that `error` is, or is chained to."""
    parts = ((text_of(each), *getattr(each, "__notes__", ())) for each in _refusals_in_chain(error))
    return "\n".join(str(line) for lines in parts for line in lines)


def set_verdict(error: BaseException, *, busy: bool, details: str) -> None:
    """Marks `error` as a refusal, overruling any earlier verdict, and shows `details` in it."""
    vars(error)[_VERDICT] = busy
    text = text_of(error)
    if details in text:
        return
    # The text is preferred, since wrappers lose notes and Python 3.10 does not print them.
    if len(error.args) == 1 and isinstance(error.args[0], str) and error.args[0] == text:
        error.args = (f"{text}\n{details}",)
    elif isinstance(vars(error).get("_message"), str):  # TensorFlow's: pickling keeps only this
        vars(error)["_message"] += f"\n{details}"
    else:
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), details]


def add_refusal_recognizer(recognizer: Recognizer) -> None:
    """For a runtime whose exception drops the pool's message, which `recognizer` returns."""
    if recognizer not in _recognizers:
        _recognizers.append(recognizer)


def _refusals_in_chain(error: BaseException | None) -> Iterator[BaseException]:
    """The outermost one of each branch: a retry's verdict hides that of the first attempt."""
    seen: set[int] = set()
    pending: list[object] = [error]
    while pending:
        link = pending.pop()
        if isinstance(link, BaseException) and id(link) not in seen:
            seen.add(id(link))
            if _verdict_of(link) is None:
                pending += _chained_to(link)
            else:
                yield link


def _verdict_of(error: BaseException) -> bool | None:
    if _VERDICT not in vars(error):
        if isinstance(error, PoolLimitError):
            return says_busy(text_of(error))
        if message := next(filter(None, (find(error) for find in _recognizers)), None):
            set_verdict(error, busy=says_busy(message), details=message)
    return vars(error).get(_VERDICT)


def _chained_to(error: BaseException) -> list[object]:
    members = getattr(error, "exceptions", None)  # of a group, built in or backported
    chained = [*error.args, *(members if isinstance(members, tuple | list) else ())]
    chained += [error.__cause__, vars(error).get("cause")]  # the second is Ray's
    # `from None` is followed too, since Keras wraps that way. An interrupt wraps nothing.
    if error.__cause__ is None and isinstance(error, Exception):
        chained.append(error.__context__)
    return chained
