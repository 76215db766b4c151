"""Counts what becomes of each sample of another project's suite, so that none is dropped unseen."""

PROPERTY = "peer_outcomes"


class Unmapped(Exception):
    """The sample asks for something that opwire does not offer. The message says what."""

    @property
    def outcome(self):
        return f"not mapped: {self}"


def require(condition, reason):
    if not condition:
        raise Unmapped(reason)


def record(request, suite, outcomes):
    """Hands a test's `Counter` of outcomes to the summary at the end of the run."""
    request.node.user_properties.append((PROPERTY, (suite, dict(outcomes))))


def without(**options):
    """Each keyword says whether the sample uses that option of the other project's op."""
    for name, used in options.items():
        require(not used, f"an option that opwire lacks ({name})")
