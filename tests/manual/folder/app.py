"""The reader's program. Under a server it stops that server once it has done some work."""

import sys

import numpy as np
import psutil

for rows in (100, 400, 200, 300, 100) * 4:
    np.ones((rows, 1024)).sum()

app = print

if __name__ == "app":
    server = psutil.Process() if "--preload" in sys.argv else psutil.Process().parent()
    assert "corn" in " ".join(server.cmdline()[:2])
    if "--preload" in sys.argv:
        psutil.Popen(["sh", "-c", f"sleep 2; kill {server.pid}"])  # once its workers are up
    else:
        server.terminate()
