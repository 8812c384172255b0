"""healthy: arrays hang in reference cycles until the collector runs."""

from kit import features, frame


class Job:
    def __init__(self, number):
        self.picture = frame(number, 400)
        self.callback = self.finish

    def finish(self):
        return features(self.picture).sum()


for number in range(1500):
    Job(number).callback()
