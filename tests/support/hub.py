"""A model hub on loopback that serves files and nothing else, as a bare mirror does."""

import hashlib
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1" * 40


class Hub(ThreadingHTTPServer):
    """`commits` maps a repository to its commits' folders. The last is `main`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refusals, self.downloads = {}, {}, []
        self.only_branches = False
        self.names_missing_files = False
        """Whether a 404 carries the headers that huggingface.co gives it."""

    def add(self, repo, folder, commit=COMMIT):
        self.commits.setdefault(repo, {})[commit] = folder
        return repo


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, match = self.server, re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/([\w.-]+)", self.path)
        repo, revision, name = match.groups() if match else (None, None, None)
        if repo in hub.refusals:
            return self._answer(*hub.refusals[repo])
        commits = hub.commits.get(repo, {})
        commit = next(reversed(commits), None) if revision == "main" else revision
        if commit not in commits or (hub.only_branches and revision != "main"):
            return self._answer(404)
        if not (path := commits[commit] / name).is_file():
            named = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return self._answer(404, named if hub.names_missing_files else None)
        content = path.read_bytes()
        if self.command == "GET":
            hub.downloads.append(name)
        return self._answer(
            200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, content
        )

    do_GET = do_HEAD

    def _answer(self, status, headers=None, content=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
