"""The real server, with workers that know one more kind of job.

`python -m tests.server.new_kind` takes its settings from the environment.
"""

from opwire_kernels import jobs
from opwire_kernels.jobs.forms import Form


class ScriptJobForm(Form):
    script: str


class ScriptJob(jobs.DirectJob):
    """Asks to run in groups with other jobs, and does not say whether it runs a user's code."""

    key = kind_name = "script"
    form = ScriptJobForm
    joins_groups = True
    output_count = result_bytes = 0

    def to_wire(self):
        return {"script": ""}

    @classmethod
    def from_wire(cls, form, reader):
        return cls()

    def run(self, backend, allocate):
        return jobs.Result([])


def work(channel):
    # This comes first, because `wire` reads the kinds when it is imported.
    jobs.KINDS += (ScriptJob,)
    from opwire_server.workers.main import main

    main(channel)


if __name__ == "__main__":
    from opwire_server import Settings
    from opwire_server.running import run
    from opwire_server.service import Service

    run(Service(Settings(), "tests.server.new_kind:work"))
