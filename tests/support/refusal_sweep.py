"""Running an operation under every refusal that it can meet. Whatever it returns must be right."""

import itertools
import pickle
from collections import Counter

import inferpool
from support import KIB
from support.hooked import refuse_nth

ROOMS = [0, 96 * KIB, 256 * KIB, 512 * KIB, 1024 * KIB, 2048 * KIB]


def _outcome(name, operation, expected, freeze):
    refusals = inferpool.stats().refusals
    try:
        result = operation()
    except Exception as error:
        if not inferpool.is_limit_error(error):
            raise
        return "raised"
    finally:
        refuse_nth(0)
        inferpool.configure(limit=None)
        refused = inferpool.stats().refusals > refusals
    assert freeze(result) == expected, f"{name} gave a wrong result"
    return "overdrew" if refused else "fitted"


def sweep(name, operation, freeze=pickle.dumps):
    """Refuse each request in turn, then set real limits. Counts the outcomes of the former."""
    print(name, flush=True)  # names the operation if the process crashes
    expected = freeze(operation())
    outcomes = Counter()
    for nth in itertools.count(1):
        refuse_nth(nth)
        outcome = _outcome(name, operation, expected, freeze)
        if outcome == "fitted":
            break
        outcomes[outcome] += 1
    assert outcomes, f"{name} does not use the pool"
    for room in ROOMS:
        inferpool.trim()
        inferpool.configure(limit=inferpool.stats().resident_bytes + room + 1)
        _outcome(name, operation, expected, freeze)
    assert freeze(operation()) == expected, f"{name} is wrong after the refusals"
    return outcomes
