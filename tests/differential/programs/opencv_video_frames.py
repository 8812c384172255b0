"""Frames of changing size, resized, blurred, searched for edges and encoded."""

from zlib import crc32

import cv2
import numpy as np

scene = np.random.default_rng(6).integers(0, 256, (90, 160, 3), np.uint8)
for width in (640, 3840, 1280, 2560, 1920):
    frame = cv2.GaussianBlur(cv2.resize(scene, (width, width * 9 // 16)), (7, 7), 0)
    edges = cv2.Canny(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), 20, 60)
    decoded = cv2.imdecode(cv2.imencode(".jpg", frame)[1], cv2.IMREAD_COLOR)
    print(crc32(edges), crc32(decoded))
