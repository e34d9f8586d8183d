"""As much of the Hugging Face Hub as pushing and loading need, in memory and on loopback."""

import json
import re
from base64 import b64decode
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "dummy-token"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.private, self.messages, self.downloads = {}, {}, set(), {}, []

    def commit(self, repository, branch, files, message=""):
        sha = sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[sha], self.branches[repository, branch], self.messages[sha] = files, sha, message
        return sha

    def files(self, repository, branch="main"):
        return self.commits[self.branches[repository, branch]]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_owner = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.command == "POST" and not is_owner:
            return self.reply({}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            repository = f"{asked['organization'] or 'me'}/{asked['name']}"
            if (repository, "main") not in hub.branches:
                hub.commit(repository, "main", {})
            if asked.get("private") or asked.get("visibility") == "private":
                hub.private.add(repository)
            return self.reply({"url": f"{hub.url}/{repository}"})
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        repository, action, revision, name = (unquote(part) for part in found.groups("")) if found else [""] * 4
        if (repository, "main") not in hub.branches or (repository in hub.private and not is_owner):
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        if action == "branch":
            hub.branches.setdefault((repository, revision), hub.branches[repository, "main"])
        if (sha := hub.branches.get((repository, revision or "main"), revision)) not in hub.commits:
            return self.reply({}, 404, X_Error_Code="RevisionNotFound")
        return self.act(action, repository, revision, sha, name, body)

    def act(self, action, repository, revision, sha, name, body):
        hub, files = self.server, dict(self.server.commits[sha])
        if action == "resolve" and name not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        if action == "resolve":
            hub.downloads += [name] * (self.command == "GET")
            return self.reply(files[name], X_Repo_Commit=sha, ETag=sha1(files[name]).hexdigest())
        if action == "tree":
            listed = [file for file in files if file.startswith(name)]
            return self.reply([{"type": "file", "path": file, "size": len(files[file]), "oid": ""} for file in listed])
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"], **mode} for file in json.loads(body)["files"]]})
        if action == "commit":
            header, *changes = (json.loads(line)["value"] for line in body.splitlines())
            files |= {one["path"]: b64decode(one["content"]) if "content" in one else None for one in changes}
            files = {file: content for file, content in files.items() if content is not None}
            sha = hub.commit(repository, revision, files, header["summary"])
            return self.reply({"commitOid": sha, "commitUrl": f"{hub.url}/{repository}/commit/{sha}"})
        return self.reply({"id": repository, "sha": sha, "siblings": [{"rfilename": file} for file in files]})

    do_GET = do_HEAD = do_POST = answer
