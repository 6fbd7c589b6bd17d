"""Stages that share a connection with `max_concurrent`, and an API that sees whether they overlap."""

import threading

from tests.support.api import Api, rows


class CountingApi(Api):
    """Holds the first request until a second arrives, or until one that was free to would have."""

    def __init__(self):
        super().__init__()
        self.answer = self._counted
        self.most_at_once = 0
        self._open = set()
        self._company = threading.Event()

    def _counted(self, request):
        self._open.add(request.path)
        self.most_at_once = max(self.most_at_once, len(self._open))
        if len(self.requests) > 1:
            self._company.set()
        self._company.wait(3)
        self._open.remove(request.path)
        return rows(1)


def pooled_pipeline(project, url, limit, name="pooled"):
    """Write a pipeline and its profile, and return its pool."""
    connection = f"{{type: http, url: '{url}', max_concurrent: {limit}}}"
    project.write("patternops.yaml", f"profiles: {{dev: {{connections: {{api: {connection}}}}}}}")
    project.pipeline("a: {acquire: {from: api, object: a}}\nb: {acquire: {from: api, object: b}}", name=name)
    return project.plan(name).stages["a"].pool
