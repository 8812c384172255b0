"""Photos go back and forth between Pillow's own memory and NumPy's."""

from zlib import crc32

import numpy as np
from PIL import Image, ImageFilter

random = np.random.default_rng(7)
for side in (1500, 3500, 2500):
    photo = Image.fromarray(random.integers(0, 256, (50, 50, 3), np.uint8)).resize((side, side))
    darker = Image.fromarray((np.asarray(photo, np.float32) * 0.8).astype(np.uint8))
    darker.reduce(4).filter(ImageFilter.SHARPEN).save("thumbnail.jpg")
    with Image.open("thumbnail.jpg") as thumbnail:
        print(crc32(np.asarray(thumbnail)))
