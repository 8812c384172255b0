"""Runs in the guest: plays the scenarios that the host names, each in a process of its own."""

import json
import sys

from guest import nodes, scenarios, spills, weight_charges
from guest.cgroups import Cgroup

from support.guest import REPLY
from support.workers import FORK

LONGEST_SCENARIO_SECONDS = 600
MODULES = {"": scenarios, "nodes": nodes, "spills": spills, "weight_charges": weight_charges}


def play(name):
    module, _, step = name.rpartition(".")
    process = FORK.Process(target=getattr(MODULES[module], step))
    with Cgroup.for_scenario() as outermost:
        process.start()
        process.join(LONGEST_SCENARIO_SECONDS)
        process.kill()
        process.join()
        kills = outermost.kills()
    print(f"exit {process.exitcode}, {kills} killed")
    return {"exit": process.exitcode, "kills": kills}


if __name__ == "__main__":
    print(f"\n{REPLY}null", flush=True)
    for line in sys.stdin:
        print(f"\n{REPLY}{json.dumps(play(line.strip()))}", flush=True)
