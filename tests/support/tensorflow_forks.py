"""Fresh TensorFlow processes for the price of one import: a hook must precede the first op."""

from support.isolation import ForkServer, call_in


class Forks(ForkServer):
    def __init__(self, **env):
        variables = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2"} | env
        super().__init__("keras", "tensorflow", env=variables)

    def call(self, function, *arguments):
        """The result of a module-level function. Fails if it raises, crashes or frees wrongly."""
        result, output = call_in(self.fork, function, arguments)
        complaints = [line for line in output.splitlines() if line.startswith("inferpool:")]
        assert not complaints
        return result


def forked(test):
    """Run the body of a test in a fork from the `forks` fixture."""

    def run(forks):
        forks.call(test)

    run.__name__, run.body = test.__name__, test
    return run
