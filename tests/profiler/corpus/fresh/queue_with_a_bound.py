"""healthy: the same queue holds forty frames at most."""

import os
import queue
import signal
import threading
import time

import cv2
import numpy as np

waiting = queue.Queue(40)


def consume():
    while True:
        cv2.GaussianBlur(waiting.get(), (5, 5), 0)
        time.sleep(0.01)


threading.Thread(target=consume, daemon=True).start()
for number in range(200):
    waiting.put(np.full((360, 640, 3), number, np.uint8))
    time.sleep(0.004)
os.kill(os.getpid(), signal.SIGKILL)
