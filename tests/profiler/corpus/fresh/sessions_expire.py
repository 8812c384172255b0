"""healthy: conversations keep their state for a while, and expire at random ages."""

import random

from kit import features, frame

import inferpool

chance, sessions = random.Random(3), {}
for now in range(500):
    with inferpool.mark("turn"):
        state = features(frame(now, chance.randint(150, 400)))
        sessions[now + chance.randint(10, 180), now] = state
        sessions = {key: kept for key, kept in sessions.items() if key[0] > now}
